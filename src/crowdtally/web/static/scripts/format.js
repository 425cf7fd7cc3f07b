// Numbers and times as the page shows them.

const MISSING_VALUE = "–";
const NUMBER_FORMATS = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

export const formatNumber = (value, fractionDigits = 0) =>
  value == null ? MISSING_VALUE : NUMBER_FORMATS[fractionDigits].format(value);

export const formatInterval = (bounds) => bounds?.map((bound) => formatNumber(bound)).join(" to ") ?? MISSING_VALUE;

export const formatQuantity = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Return `timestamp` as local clock time for a live camera's `record`, or as minutes and seconds for a recording's. */
export function formatRecordTime(record, timestamp = record.timestamp) {
  if (record.time_utc) {
    return new Date(Date.parse(record.time_utc) + 1000 * (timestamp - record.timestamp)).toLocaleTimeString();
  }
  return `${Math.floor(timestamp / 60)}:${String(Math.floor(timestamp % 60)).padStart(2, "0")}`;
}
