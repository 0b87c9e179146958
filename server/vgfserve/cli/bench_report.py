"""Showing what a load on a server measured."""

from typing import Any

from .display import UNWRAPPED, console, describe_precision, print_facts, print_table
from .latency import describe_percentiles, describe_subject, describe_token_time, print_kernels


def print_server_report(report: dict[str, Any]) -> None:
    print_facts(
        {
            **_describe_target(report),
            "Load": f"streams {report['concurrency']}, in flight on each {_describe_in_flight(report)}, "
            f"client processes {report['processes']}",
            **_describe_rate(report),
            "Throughput": f"{report['requests_per_second']:,.1f} requests/s, "
            f"{report['rows_per_second']:,.1f} rows/s",
            "Latency": describe_percentiles(report["latency_ms"]),
            **_describe_delays(report),
            **describe_token_time(report, report["latency_ms"]),
            "In the queue": describe_percentiles(report["queue_ms"]),
            "On the device": describe_percentiles(report["gpu_ms"]),
            "Server batch": f"{report['mean_server_batch']:g} rows on average",
            "Requests": f"{report['requests']:,} answered, {_describe_errors(report)} failed",
        }
    )
    print_kernels(report.get("kernels", []))


def print_sweep(reports: list[dict[str, Any]]) -> None:
    first, rows = reports[0], [_row_of(report) for report in reports]
    rate = f", {first['rate']['wanted']:,.10g} requests/s" if "rate" in first else ""
    print_facts(_describe_target(first) | {"Load": f"in flight on each stream {first['in_flight']}{rate}"})
    console.width = UNWRAPPED
    console.print()
    print_table(rows[0], [row.values() for row in rows])


def _row_of(report: dict[str, Any]) -> dict[str, object]:
    row: dict[str, object] = {
        ">Streams": report["concurrency"],
        ">Processes": report["processes"],
        ">Requests/s": f"{report['requests_per_second']:,.1f}",
        **{f">{name} ms": f"{report['latency_ms'][name]:.3f}" for name in ("p50", "p90", "p99")},
        ">Queue ms": f"{report['queue_ms']['p50']:.3f}",
        ">Device ms": f"{report['gpu_ms']['p50']:.3f}",
        ">Server batch": f"{report['mean_server_batch']:g}",
        "Failed": _describe_errors(report),
    }
    if rate := report.get("rate"):
        row[">Unanswered"] = f"{rate['unanswered']:,}"
        row["Rate"] = "reached" if rate["reached"] else f"the {rate['behind']} fell behind"
    return row


def _describe_target(report: dict[str, Any]) -> dict[str, object]:
    return {
        "Model": describe_subject(report),
        "Device": report["device"],
        **describe_precision(report["precision"]),
    }


def _describe_in_flight(report: dict[str, Any]) -> str:
    return f"at most {report['in_flight']}" if "rate" in report else str(report["in_flight"])


def _describe_errors(report: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in report["errors"].items()) or "none"


def _describe_rate(report: dict[str, Any]) -> dict[str, object]:
    if not (rate := report.get("rate")):
        return {}
    if rate["reached"]:
        verdict = "reached"
    elif rate["behind"] == "client":
        verdict = "not reached: this client fell behind; add --processes, each with a stream of --concurrency"
    elif report["in_flight"] == 1:
        verdict = "not reached: the server fell behind; with more --concurrency, it would get more at once"
    else:
        verdict = "not reached: the server fell behind"
    return {"Rate": f"{rate['wanted']:,.10g} requests/s, {verdict}"}


def _describe_delays(report: dict[str, Any]) -> dict[str, object]:
    rate, facts = report.get("rate", {}), dict[str, object]()
    if rate.get("send_delay_ms"):
        facts["Before sending"] = describe_percentiles(rate["send_delay_ms"])
    if rate.get("unanswered"):
        facts["Unanswered"] = (
            f"{rate['unanswered']:,} of {rate['scheduled']:,} requests were given up on, "
            "so the true latency is higher"
        )
    return facts
