"""What a finished run says about itself."""

from dataclasses import asdict

import numpy as np

from endonym.pipeline.manifest import Outcome, Table
from endonym.train.engine.metrics import History, alarms
from endonym.train.engine.run_spec import Order

CURVE_POINTS = 500
MANY_EPOCHS = 32


def outcome_of(order: Order, history: History, shares: Table) -> Outcome:
    regime, context = order.regime, order.step.context

    def tokens_after(steps: int) -> int:
        return min(steps * regime.rows_a_step, regime.rows) * context

    steps = len(history.losses)
    spans = np.array_split(np.arange(steps), min(steps, CURVE_POINTS))
    losses = np.array(history.losses)
    curve = [(tokens_after(int(span[-1]) + 1), float(losses[span].mean())) for span in spans]
    validation = {
        name: [(tokens_after(done), scores[name]) for done, scores in history.validation]
        for name in order.panels
    }
    tokens, facts = tokens_after(steps), history.facts
    speed, raised = history.tokens_a_second(), list(alarms(history, order.english))
    outcome = Outcome(
        summary=f"trained {facts['trained_parameters']:,} parameters on {tokens:,} tokens in "
        f"{steps:,} steps, at {speed:,.0f} tokens/s; "
        + _losses_in_words(losses, len(order.counts) > 1),
        warnings=[*history.warnings, *(alarm.words for alarm in raised)],
        tables=[shares],
        results={
            **asdict(regime),
            **facts,
            "tokens": tokens,
            "steps": steps,
            "batch_tokens": regime.rows_a_step * context,
            "tokens_a_second": speed,
            "loss": curve,
            "validation": validation,
            "alarms": sorted({alarm.kind for alarm in raised}),
        },
    )
    for name, points in list(validation.items())[:1]:
        outcome.summary += f"; bits per byte {points[0][1]:.3f} to {points[-1][1]:.3f} on {name}"
    if order.step.warmup and order.step.warmup > regime.steps:
        outcome.warnings.append(
            f"--warmup is {regime.warmup:,} steps and the run had {regime.steps:,}, so the rate "
            "never reached its peak."
        )
    if history.wins:
        outcome.results["wins"] = wins = float(np.mean(history.wins))
        outcome.summary += f"; {wins:.0%} of the chosen tokens win"
    for stream, *_, epochs in shares.rows:
        if isinstance(epochs, float) and epochs > MANY_EPOCHS:
            outcome.warnings.append(f"{stream} was read {epochs:,.0f} times, and may be memorised.")
    if validation:
        rows = [[name, points[0][1], points[-1][1]] for name, points in validation.items()]
        columns = ["text", "before", "after"]
        outcome.tables.append(Table(title="Held-out bits per byte", columns=columns, rows=rows))
    return outcome


def _losses_in_words(losses: np.ndarray, has_phases: bool) -> str:
    """Give means over a tenth of the run, and ten steps if it has them. One batch is noise."""
    if len(losses) < 4:
        return f"mean training loss {losses.mean():.2f}"
    span = max(len(losses) // 10, min(10, len(losses) // 2))
    return (
        f"mean training loss {losses[:span].mean():.2f} in the first {span:,} steps and "
        f"{losses[-span:].mean():.2f} in the last {span:,}"
        + (", which had another mix" if has_phases else "")
    )
