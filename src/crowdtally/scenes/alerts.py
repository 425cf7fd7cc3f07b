"""Alerts: a threshold held for a duration, with hysteresis."""

from dataclasses import dataclass
from typing import Any

from crowdtally.scenes.measurement import SceneResult
from crowdtally.scenes.schema import Alert, Metric, Scene

type Event = dict[str, Any]

TIMESTAMP_TOLERANCE = 1e-6


@dataclass
class AlertState:
    """The state of one threshold. `zone_name` is None for the whole frame."""

    zone_name: str | None
    metric: Metric
    threshold: float
    settings: Alert
    is_active: bool = False
    pending_since: float | None = None  # the first of the consecutive samples that call for the other state

    def update_value(self, timestamp: float, value: float) -> Event | None:
        """Return an event if this sample raises or clears the alert."""
        duration = self.settings.duration_seconds
        if self.is_active and self.settings.clear_duration_seconds is not None:
            duration = self.settings.clear_duration_seconds
        should_change = (
            value < self.threshold * self.settings.clear_ratio if self.is_active else value >= self.threshold
        )
        if not should_change:
            self.pending_since = None
            return None
        if self.pending_since is None:
            self.pending_since = timestamp
        if timestamp - self.pending_since < duration - TIMESTAMP_TOLERANCE:
            return None
        since, self.pending_since, self.is_active = self.pending_since, None, not self.is_active
        return {
            "type": "alert_raised" if self.is_active else "alert_cleared",
            "zone": self.zone_name,
            "metric": self.metric,
            "value": value,
            "threshold": self.threshold,
            "since_timestamp": since,
        }

    def record_gap(self) -> None:
        """A gap restarts the wait to clear. The wait to raise continues, so a flaky camera cannot suppress an alert."""
        if self.is_active:
            self.pending_since = None


class AlertTracker:
    """Every alert of one scene."""

    def __init__(self, scene: Scene) -> None:
        self.states = [
            AlertState(zone_name, metric, threshold, alert)
            for zone_name, alert in scene.list_alerts()
            for metric, threshold in alert.thresholds.items()
        ]

    def update_alerts(self, timestamp: float, measurement: SceneResult, *, can_clear: bool = True) -> list[Event]:
        """Unless `can_clear`, the sample may raise alerts, but is a gap for those that are active."""
        if not can_clear:
            self.record_gap()
        return [
            event
            for state in self.states
            if (can_clear or not state.is_active)
            and (event := state.update_value(timestamp, measurement.get_alert_value(state.zone_name, state.metric)))
        ]

    def record_gap(self) -> None:
        for state in self.states:
            state.record_gap()

    def list_active_alerts(self) -> list[dict[str, Any]]:
        return [
            {"zone": state.zone_name, "metric": state.metric, "threshold": state.threshold}
            for state in self.states
            if state.is_active
        ]
