// One curve of the live view: a metric over time, its alert thresholds, and the latest figures.

import { setText } from "./dom.js";
import { formatInterval, formatNumber, formatRecordTime } from "./format.js";

const WIDTH = 600; // the SVG's viewBox
const HEIGHT = 100;
const HEADROOM = 1.15;
export const METRIC_LABELS = {
  count: "count",
  people_per_m2: "people per m²",
  peak_people_per_m2: "peak people per m²",
};

/** Return SVG path data. The line is broken at each null, and a lone sample is a dot. */
function buildSeriesPath(timestamps, values, mapValue) {
  const duration = timestamps.at(-1) - timestamps[0] || 1;
  const commands = values.map((value, index) => {
    if (value === null) return "";
    const point = `${((WIDTH * (timestamps[index] - timestamps[0])) / duration).toFixed(1)} ${mapValue(value)}`;
    return values[index - 1] == null ? `M${point}h0` : `L${point}`;
  });
  return commands.join("");
}

function describeFigures(figures, metric) {
  if (figures?.count == null) return "no current figure";
  const trend = figures.trend_people_per_minute;
  const parts = [
    metric !== "count" && `${formatNumber(figures[metric], 2)} per m²`,
    `${formatNumber(figures.count)} (${formatInterval(figures.prediction_interval)})`,
    trend != null && `${trend < -0.5 ? "−" : "+"}${formatNumber(Math.abs(trend))}/min`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function renderCurve(figure, { zone, metric, thresholds, values }, { record, status, timestamps }) {
  const getPart = (selector) => figure.querySelector(selector);
  const top = HEADROOM * Math.max(metric === "count" ? 1 : 0.1, ...thresholds, ...values);
  const mapValue = (value) => (HEIGHT * (1 - value / top)).toFixed(1);
  const name = zone ?? "Whole frame";
  const figures = zone === null ? record : record?.zones?.[zone];
  setText(getPart(".name"), name);
  setText(getPart(".value"), describeFigures(status === "failed" ? null : figures, metric));
  setText(getPart(".range"), `${METRIC_LABELS[metric]}, 0 to ${formatNumber(top, metric === "count" ? 0 : 1)}`);
  setText(getPart(".start-time"), record ? formatRecordTime(record, timestamps[0]) : "");
  setText(getPart(".end-time"), record ? formatRecordTime(record) : "");
  getPart("svg").ariaLabel = `${name}: ${METRIC_LABELS[metric]} over time`;
  getPart(".series").setAttribute("d", buildSeriesPath(timestamps, values, mapValue));
  getPart(".thresholds").setAttribute("d", thresholds.map((value) => `M0 ${mapValue(value)}H${WIDTH}`).join(""));
  const alerts = record?.active_alerts ?? [];
  figure.classList.toggle(
    "alerting",
    alerts.some((alert) => alert.zone === zone && alert.metric === metric),
  );
}
