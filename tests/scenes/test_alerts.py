import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.scenes.alerts import AlertState
from crowdtally.scenes.schema import Alert

GAP = None


def list_transitions(values, **settings):
    """Return the timestamps of the events, for one value a second and a threshold of 10."""
    state = AlertState("gate", "count", 10, Alert(count=10, **{"duration_seconds": 2} | settings))
    events = {}
    for timestamp, value in enumerate(values):
        if value is GAP:
            state.record_gap()
        elif event := state.update_value(timestamp, value):
            events[timestamp] = event["type"].removeprefix("alert_")
    return events


@pytest.mark.parametrize(
    ("values", "expected_events"),
    [
        ([12, 12, 5, 12, 12, 5], {}),
        ([12, 12, 12, 12, 12], {2: "raised"}),
        ([12, 12, 12, 9.5, 9.5, 9.5, 9.5, 11], {2: "raised"}),
        ([12, 12, 12, 5, 5, 12, 5, 5, 5, 5], {2: "raised", 8: "cleared"}),
        ([12, 12, 12, GAP, GAP, GAP, GAP, 12], {2: "raised"}),
        ([12, 12, 12, 5, GAP, GAP, 5, 5, 5], {2: "raised", 8: "cleared"}),
        ([12, GAP, 12], {2: "raised"}),
        ([12, GAP, GAP, GAP, 5], {}),
    ],
)
def test_transitions(values, expected_events):
    assert list_transitions(values) == expected_events


def test_separate_clear_settings():
    events = list_transitions([12, 6, 6, 4, 4], duration_seconds=0, clear_ratio=0.5, clear_duration_seconds=1)
    assert events == {0: "raised", 4: "cleared"}


@given(st.lists(st.sampled_from([GAP, 5, 9.5, 12]), min_size=20, max_size=80))
def test_events_alternate_and_clearing_needs_uninterrupted_low_values(values):
    for index, (timestamp, event) in enumerate(list_transitions(values, duration_seconds=1).items()):
        assert event == ("raised", "cleared")[index % 2]
        assert event == "raised" or values[timestamp - 1 : timestamp + 1] == [5, 5]
