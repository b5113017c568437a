"""Print the dashboard. After a change here: python grafana/build.py > grafana/gpud.json"""

import json
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
HOST = 'instance=~"$host"'
USER = f'{HOST}, user=~"$user"'
CARD = "{{instance}} card {{gpu}}"
SLICE = CARD + " {{profile}} ({{slice}})"
WAITING = f'gpud_jobs{{{USER}, state="pending"}} - ignoring (state) gpud_bookings{{{USER}}}'
BY_USER = "{{user}}"
NAMED = f"* on (instance, mig_uuid) group_left (user) gpud_mig_holder_info{{{USER}}}"
WAIT_LIMITS = {10: "10 s", 60: "1 min", 900: "15 min", 3600: "1 h", 14400: "4 h", 86400: "1 day"}
"""Each of these is the bound of one bucket in gpud's histograms of waits."""

Query = tuple[str, str]
"""A query is its PromQL and its legend."""


def panel(kind: Any, title: str, width: int, queries: list[Query], *, instant: bool = False) -> Any:
    made = kind.Panel().title(title).datasource(SOURCE).span(width).height(8)
    for letter, (promql, legend) in zip(ascii_uppercase, queries, strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(promql).legend_format(legend)
        made = made.with_target(query.instant() if instant else query.range())
    return made


def colours(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    config = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return config.steps([models.Threshold(value=value, color=colour) for value, colour in steps])


def last() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title: str, promql: str, unit: str, *steps: tuple[float | None, str]) -> Any:
    made = panel(stat, title, 3, [(promql, "")], instant=True).height(4).unit(unit)
    plain = made.graph_mode(styles.BigValueGraphMode.NONE).reduce_options(last())
    return plain.thresholds(colours(*steps or [(None, "text")]))


def graph(title: str, unit: str, *queries: Query, width: int = 8, stacked: bool = False) -> Any:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    made = panel(timeseries, title, width, list(queries)).unit(unit).min(0).legend(legend)
    if stacked:
        made = made.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
    return made.fill_opacity(40 if stacked else 5).show_points(styles.VisibilityMode.NEVER)


def gauges(title: str, unit: str, *queries: Query) -> Any:
    made = panel(bargauge, title, 8, list(queries), instant=True).unit(unit).min(0)
    made = made.orientation(styles.VizOrientation.HORIZONTAL).no_value("None")
    return made.reduce_options(last()).thresholds(colours((None, "blue")))


def bars(title: str, unit: str, promql: str, label: str = "user") -> Any:
    """Return a panel with a bar for each value of the label, the longest first."""
    made = gauges(title, unit, (f"sort_desc({promql})", "{{" + label + "}}"))
    # Grafana leaves out the name of a single bar unless the panel has a display name.
    return made.display_name("${__field.labels." + label + "}")


def waits(title: str, histogram: str) -> Any:
    """Return a panel with the part of the jobs that started within each of several times."""
    started = f"sum(increase({histogram}_count{{{HOST}}}[$__range]))"

    def within(seconds: int) -> str:
        bucket = f'{histogram}_bucket{{{HOST}, le="{seconds}.0"}}'
        return f"sum(increase({bucket}[$__range])) / ({started} > 0)"

    queries = ((within(seconds), name) for seconds, name in WAIT_LIMITS.items())
    return gauges(title, "percentunit", *queries).max(1).decimals(0)


def counts(title: str, counter: str, label: str, labels: str = HOST) -> Any:
    """Return a panel with a bar for each value of the label that was counted in the range."""
    counted = f"round(sum by ({label}) (increase({counter}{{{labels}}}[$__range])))"
    return bars(title, "none", f"{counted} > 0", label).decimals(0)


def bands(title: str, colour: str, *queries: Query, width: int = 24) -> Any:
    made = panel(statetimeline, title, width, list(queries)).merge_values(True).disable_pagination()
    made = made.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
    made = made.thresholds(colours((None, "transparent"), (0.001, colour)))
    hidden = common.VizLegendOptions().show_legend(False)
    return made.show_value(styles.VisibilityMode.NEVER).legend(hidden).no_value("None")


def in_range(counter: str) -> str:
    return f"sum by (user) (increase({counter}{{{USER}}}[$__range]))"


def rate(counter: str, labels: str = USER) -> str:
    return f"rate({counter}{{{labels}}}[$__rate_interval])"


def problems() -> dict[str, str]:
    """Return a query for each thing that an admin must put right. It is 1 on a box that has it."""
    databases = f'{{__name__=~"gpud_storage_up|gpud_lab_database_up", {HOST}}}'
    return {
        "database failing": f"1 - min by (instance) ({databases})",
        "disk nearly full": f"max by (instance) (gpud_disk_nearly_full{{{HOST}}})",
        "records warning": f"gpud_records_warning{{{HOST}}}",
        "config rejected": f"1 - gpud_config_last_reload_successful{{{HOST}}}",
        "login fence failed": f"gpud_login_fence_failed{{{HOST}}}",
        "selftest not passed": f'1 - gpud_selftest_state{{{HOST}, state="passed"}}',
        "pause failed": f"gpud_pause_failed{{{HOST}}}",
    }


def now() -> list[Any]:
    out_of_service = f"sum(1 - gpud_gpu_in_service{{{HOST}}})"
    longest = f"max(gpud_user_longest_wait_seconds{{{USER}}})"
    free = f'sum(gpud_gpu_state{{{HOST}, state="free"}})'
    held = f"sum by (instance, gpu, user) (gpud_gpu_granted_ratio{{{USER}}})"
    outside = f"sum by (instance, gpu, user) (gpud_gpu_outside_memory_bytes{{{USER}}})"
    # An exporter with no queue lacks most of these series. With no box at all, 0 would mislead.
    troubles = " + ".join(f"(sum({promql}) or vector(0))" for promql in problems().values())
    troubles += f" and on () gpud_build_info{{{HOST}}}"
    maintenance = f"1000 * min(gpud_maintenance_start_timestamp_seconds{{{HOST}}})"
    return [
        figure("Free cards", free, "none", (None, "orange"), (1, "green")),
        figure("Running", f'sum(gpud_jobs{{{USER}, state="running"}})', "none"),
        figure("Waiting", f"sum({WAITING})", "none"),
        figure("Longest wait", longest, "s", (None, "text"), (86400, "orange")),
        figure("Power", f"sum(gpud_gpu_power_watts{{{HOST}}})", "watt"),
        figure("Out of service", out_of_service, "none", (None, "green"), (1, "red")),
        figure("Problems", troubles, "none", (None, "green"), (1, "red")).description(
            "The row Upkeep says what they are, and `sudo gpud doctor` says what to do."
        ),
        figure("Maintenance", maintenance, "dateTimeFromNow").no_value("None"),
        bands(
            "Who held each card",
            "blue",
            (f"({held} or {outside}) > bool 0", f"{CARD} {BY_USER}"),
        ).height(10),
    ]


def queue() -> list[Any]:
    held = f'sum by (user) (gpud_jobs{{{USER}, state="held"}})'
    return [
        graph(
            "Waiting jobs",
            "none",
            (f"sum by (user) ({WAITING})", BY_USER),
            stacked=True,
        ),
        graph(
            "Longest wait",
            "s",
            (f"max by (user) (gpud_user_longest_wait_seconds{{{USER}}})", BY_USER),
        ),
        waits("Jobs that started within", "gpud_job_wait_seconds"),
        graph("Held jobs", "none", (held, BY_USER), stacked=True),
        counts("Why jobs failed or were lost", "gpud_job_failures_total", "reason"),
        counts("Why jobs were queued again", "gpud_requeues_total", "reason"),
    ]


def upkeep() -> list[Any]:
    found = ((f"{promql} > 0", "{{instance}} " + name) for name, promql in problems().items())
    begun = f"time() - gpud_maintenance_start_timestamp_seconds{{{HOST}}} > bool 0"
    overrunning = f"gpud_maintenance_overrunning_jobs{{{HOST}}}"
    free = f"gpud_disk_free_bytes{{{HOST}}}"
    return [
        bands("Problems", "red", *found).height(6),
        bands("In maintenance", "yellow", (begun, "{{instance}}"), width=8),
        graph("Jobs that may overrun the maintenance", "none", (overrunning, "{{instance}}")),
        graph("Free disk space", "bytes", (free, "{{instance}} {{mountpoint}}")),
    ]


def loans() -> list[Any]:
    paused = f'sum by (user) (gpud_jobs{{{USER}, state="paused"}})'
    lent = f"count by (instance, gpu, user, borrower) (gpud_loan_end_timestamp_seconds{{{USER}}})"
    kept = f"gpud_gpu_kept{{{HOST}}}"
    free = f'{kept} * ignoring (state) gpud_gpu_state{{{HOST}, state="free"}}'
    movable = f"gpud_gpu_movable{{{HOST}}}"
    return [
        waits("Quick jobs that started within", "gpud_quick_job_wait_seconds"),
        graph(
            "Cards kept for quick jobs",
            "none",
            (f"sum({kept})", "kept"),
            (f"sum({free})", "kept and free"),
        ),
        bands("Cards that jobs can be moved out of", "green", (movable, CARD), width=8),
        bands(
            "Who had whose card", "purple", (lent, CARD + " {{borrower}} from {{user}}"), width=8
        ),
        graph("Paused jobs", "none", (paused, BY_USER), stacked=True),
        counts("Pauses", "gpud_pauses_total", "user", USER),
    ]


def shares() -> list[Any]:
    used, fair = (
        f"avg by (user) (gpud_user_{kind}_share_ratio{{{USER}}})" for kind in ("used", "fair")
    )
    held = f"sum by (user) (gpud_gpu_granted_ratio{{{USER}}})"
    return [
        graph("Cards held", "none", (held, BY_USER), stacked=True),
        graph("Recent use, against a fair share", "percentunit", (f"{used} / {fair}", BY_USER)),
        bars("Card-hours charged", "none", f"{in_range('gpud_user_gpu_seconds_total')} / 3600"),
    ]


def waste() -> list[Any]:
    idle = in_range("gpud_user_idle_seconds_total")
    outside = f"sum by (user) ({rate('gpud_user_outside_seconds_total')})"
    utilization = f"avg by (user) (gpud_user_utilization_ratio{{{USER}}})"
    return [
        bars("Card-hours held but idle", "none", f"{idle} / 3600"),
        graph("Utilisation of the cards held", "percentunit", (utilization, BY_USER)).max(1),
        graph("Cards used outside gpud", "none", (outside, BY_USER), stacked=True),
    ]


def cards() -> list[Any]:
    memory = f"gpud_gpu_memory_used_bytes{{{HOST}}} / gpud_gpu_memory_total_bytes{{{HOST}}}"
    budget = f"gpud_power_budget_watts{{{HOST}}}"
    limits = f"sum by (instance) (gpud_gpu_power_limit_watts{{{HOST}}})"
    return [
        graph("Utilisation", "percentunit", (f"gpud_gpu_utilization_ratio{{{HOST}}}", CARD)).max(1),
        graph("Memory", "percentunit", (memory, CARD)).max(1),
        graph("Temperature", "celsius", (f"gpud_gpu_temperature_celsius{{{HOST}}}", CARD)),
        graph(
            "Power, against the budget or the cards' limits",
            "watt",
            (f"sum by (instance) (gpud_gpu_power_watts{{{HOST}}})", "{{instance}}"),
            (f"sum by (instance) ({budget}) or {limits}", "{{instance}} at most"),
        ),
        bars("Energy", "kwatth", f"{in_range('gpud_user_energy_joules_total')} / 3.6e6"),
        graph("Fans", "percentunit", (f"gpud_gpu_fan_speed_ratio{{{HOST}}}", CARD)).max(1),
    ]


def with_slice_label(promql: str) -> str:
    """Add the end of each slice's UUID as a label, as a card can have several of one profile."""
    return f'label_replace({promql}, "slice", "$1", "mig_uuid", ".*(....)")'


def slices() -> list[Any]:
    memory = f"gpud_mig_memory_used_bytes{{{HOST}}} / gpud_mig_memory_total_bytes{{{HOST}}}"
    number = f"count by (profile) (gpud_mig_memory_total_bytes{{{HOST}}})"
    active = with_slice_label(f"gpud_mig_graphics_active_ratio{{{HOST}}} {NAMED}")
    return [
        graph("Slices", "none", (number, "{{profile}}"), stacked=True),
        graph("Slice memory", "percentunit", (with_slice_label(memory), SLICE)).max(1),
        graph("Slice activity (Hopper and newer)", "percentunit", (active, f"{SLICE} {BY_USER}")),
    ]


def health() -> list[Any]:
    trouble = 'reason=~"hardware_slowdown|.*thermal|power_brake"'
    slowed = f"max by (instance, gpu) (gpud_gpu_clock_event_active{{{HOST}, {trouble}}})"
    none = f"0 * sum by (instance, gpu) (gpud_gpu_up{{{HOST}}})"
    xids = f"sum by (instance, gpu) (gpud_gpu_xid_errors_total{{{HOST}}}) or {none}"
    lanes = f"gpud_gpu_pcie_lanes{{{HOST}}} / gpud_gpu_pcie_max_lanes{{{HOST}}}"
    return [
        bands("Out of service", "red", (f"1 - gpud_gpu_in_service{{{HOST}}}", CARD), width=8),
        bands("Slowed by heat or power", "orange", (slowed, CARD), width=8),
        graph("Xids since gpud started", "none", (xids, CARD)),
        graph(
            "Uncorrected ECC errors",
            "none",
            (f"gpud_gpu_ecc_uncorrected_errors_total{{{HOST}}}", CARD),
        ),
        graph("PCIe lanes in use, out of the maximum", "percentunit", (lanes, CARD)).max(1),
        graph("Age of the readings", "s", (f"gpud_sample_age_seconds{{{HOST}}}", "{{instance}}")),
    ]


def choice(name: str, query: str) -> dashboard.QueryVariable:
    made = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE).query(query)
    made = made.multi(True).include_all(True).all_value(".*")
    made = made.current(models.VariableOption(selected=True, text="All", value="$__all"))
    return made.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)


def build() -> str:
    board = (
        dashboard.Dashboard("gpud")
        .uid("gpud")
        .tags(["gpu"])
        .refresh("30s")
        .time("now-24h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(choice("host", "label_values(gpud_gpu_up, instance)"))
        .with_variable(
            choice("user", f"label_values(gpud_user_held_seconds_total{{{HOST}}}, user)")
        )
    )
    rows = {
        "Now": now,
        "Upkeep": upkeep,
        "Queue": queue,
        "Quick jobs and loans": loans,
        "Shares": shares,
        "Waste": waste,
        "Load, heat and power": cards,
        "Slices": slices,
        "Health": health,
    }
    numbers = iter(range(1, 1000))
    for title, panels in rows.items():
        board = board.with_row(dashboard.Row(title).id(next(numbers)))
        for made in panels():
            board = board.with_panel(made.id(next(numbers)))
    plain = json.loads(JSONEncoder().encode(board.build()))
    return json.dumps(plain, indent=1, sort_keys=True)


if __name__ == "__main__":
    print(build())
