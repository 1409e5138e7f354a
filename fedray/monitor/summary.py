"""A run's outcome in words."""

from collections.abc import Sequence

from rich.filesize import decimal

from fedray.runs.reader import Run


def is_share(metric: str) -> bool:
    return any(word in metric for word in ("accuracy", "dice", "precision", "recall", "_rate"))


def format_metric(name: str, value: float | None) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    return f"{value:.1%}" if is_share(name) else f"{value:.4g}"


def aligned(rows: Sequence[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}}  {text}" for label, text in rows)


def outcome(run: Run) -> str:
    if run.summary["caveat"]:
        return f"{run.status}, {run.summary['caveat']}"
    first = [f"{name} {format_metric(name, value)}" for name, value in run.final.items()][:1]
    return f"{run.status}, {''.join(first) or str(run.summary['reason']).splitlines()[0]}"


def privacy_in_words(epsilon: float | None, delta: float | None, reason: str | None) -> str:
    if epsilon is None:
        return f"no epsilon: {reason or 'it is infinite'}"
    return f"epsilon {epsilon:,.3f} at delta {delta:g}, for each client"


def summarise(run: Run) -> str:
    summary, rounds = run.summary, run.rounds
    reason = f": {summary['reason']}" if summary["reason"] else ""
    heading = f"{summary['name']} {run.status} after {summary['rounds']:,} rounds{reason}"
    figures = {name: format_metric(name, value) for name, value in run.final.items()}
    if figures.pop("backdoor_still_holds", None) is not None:
        bound = "at least " * bool(run.final["backdoor_still_holds"])
        figures["backdoor_lifespan"] = f"{bound}{run.final['backdoor_lifespan']:.0f} rounds"
    figures.pop("epsilon", None)
    for name, mean in list(summary["last_mean"].items())[:1]:
        figures[name] += f"; {format_metric(name, mean)} over the last evaluations"
    if by_client := [f"{value:.1%}" for value in summary["per_client"].values()]:
        figures["by_client"] = "mean {}, worst tenth {}, standard deviation {}".format(*by_client)
    rows = [(name.replace("_", " "), figure) for name, figure in figures.items()]
    if summary.get("privacy"):
        rows.append(("privacy", privacy_in_words(**summary["privacy"])))
    if summary["caveat"]:
        heading += f", but its figures don't test what the scenario says: {summary['caveat']}"
    if not summary.get("repeatable", True):
        changed = ", ".join(map(str, summary["plugins_changed_after"]))
        cause = (
            f"plugins changed after round {changed}"
            if changed
            else "its software or device changed"
        )
        rows.append(("not repeatable", cause))
    if "best_round" in run.final:
        rows.insert(0, ("note", "these figures are those of the best round on validation rows"))
    elif run.status == "diverged":
        rows.insert(0, ("note", "these figures are those of the last finite model"))

    totals = {name: int(rounds[name].sum()) for name in ("attacked", "rejected", "dropped", "late")}
    counts = "".join(f", {count:,} {name}" for name, count in totals.items() if count)
    rows.append(("updates", f"{summary['updates']:,} arrived{counts}"))
    if totals["attacked"]:
        attacked = rounds["round"][rounds["attacked"] > 0]
        rows.append(("attack", f"reached rounds {attacked.min()} to {attacked.max()}"))
    if idle := int(rounds["fell_back"].sum()):
        rows.append(
            ("fell back", f"{idle:,} attacks had too few updates to work from, and did nothing")
        )
    rates = [
        f"{name.replace('_', ' ')} {format_metric(name, value)}"
        for name, value in summary["detection"].items()
        if value is not None
    ]
    if rates:
        rows.append(("detection", ", ".join(rates)))
    if "skipped" in rounds and run.status != "diverged":
        skipped = rounds["skipped"].dropna()
        rows.append(("skipped rounds", f"{len(skipped):,}, the first because {skipped.iloc[0]}"))
    up, down = (decimal(summary[key]) for key in ("bytes_up", "bytes_down"))
    rows.append(("traffic", f"{up} up, {down} down"))
    rows.append(("virtual time", f"{summary['virtual_time']:,.0f} s"))
    if summary["updates_per_second"]:
        rows.append(("speed", f"{summary['updates_per_second']:,.1f} updates a second"))
    rows += [("model sha256", summary["model_sha256"]), ("folder", str(run.path))]
    return f"{heading}\n{aligned(rows)}"
