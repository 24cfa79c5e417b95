"""What a comparison shows and how it was measured, in sentences that are derived from its runs."""

import math
from collections.abc import Iterator, Sequence

from ...metrics import METRICS
from ...store.schema import CONFIDENCE_LEVEL
from ..units import describe_difference, format_count, format_rounded, join_names
from .results import RELATIVE_ERROR, Comparison, Method
from .tables import format_range

MAX_LOG_RATIO = 30  # keeps the bounds of a very wide interval short
MAX_LISTED_METHODS = 6  # in a sentence; more are counted
MIN_SIZE_FRACTION = 0.8  # of the largest parameter count; a smaller method is pointed out


def _list_methods(names: Sequence[str]) -> str:
    return join_names(names) if len(names) <= MAX_LISTED_METHODS else f"{len(names):,} methods"


def format_caption(comparison: Comparison, best_mark: str = "Bold", tie_mark: str = "underlining") -> str:
    """Describe the main table. The marks name how the best score and its ties are shown."""
    metric, sources = comparison.metric, comparison.sources
    splits = join_names("held-out" if r.config.training.holdout else "training" for r in comparison.records)
    subject = sources[0] if len(sources) == 1 else format_count(len(sources), "source")
    seed_counts = [len(c.records) for method in comparison.methods for c in method.candidates.values()]
    seeds = f"mean ± standard deviation over {format_range(seed_counts)} seeds" if max(seed_counts) > 1 else "one seed"
    label = "scores" if metric is RELATIVE_ERROR else metric.label
    sentences = [f"{splits.capitalize()} {label} on {subject}: {seeds}."]
    if comparison.is_against_reference:
        names = {record.reference.name for record in comparison.records if record.reference}
        references = f"the reference {names.pop()}" if len(names) == 1 else "their references"
        sentences = [f"{label[0].upper()}{label[1:]} against {references}, of fits to {subject}: {seeds}."]
    if metric is RELATIVE_ERROR and comparison.overall:
        sentences.append(
            "The scores have no common unit. The relative error is the squared error or the error rate divided by the "
            "best method's on that source, averaged geometrically."
        )
    elif metric is METRICS["nmse"] and len(sources) > 1:
        sentences.append("The mean over sources is geometric.")
    scores = [score for column in (comparison.overall, *comparison.by_source.values()) for score in column.values()]
    if len(comparison.methods) > 1 and any(score.outcome == "best" for score in scores):
        has_tie = any(score.outcome == "tie" and score.log_ratio.is_bounded for score in scores)
        tie = f", and {tie_mark} a score that a paired test does not separate from it" if has_tie else ""
        sentences.append(f"{best_mark} marks the best of a column{tie}.")
        if max(seed_counts) == 1 and len(sources) > 1 and comparison.best:
            sentences.append("Only the mean is tested.")
    if any(score.diverged_count and score.mean is not None for score in scores):
        sentences.append("† includes diverged runs, each scored as a constant prediction.")
    if baselines := dict.fromkeys(comparison.get_record(each).baseline.name for each in comparison.baseline_scores):
        sentences.append(f"The baseline, which is not ranked, is {' or '.join(baselines)}.")
    return " ".join([*sentences, "Time and FLOPs are those of one training run."])


def _describe_gap(comparison: Comparison, method: Method, best: Method) -> str:
    log_ratio = comparison.overall[method].log_ratio
    if len(comparison.sources) == 1 or comparison.metric is METRICS["psnr"]:
        return f"{method.name} {describe_difference(best.candidates[comparison.sources[0]], log_ratio)}"
    mean, low, high = (
        f"{math.exp(min(v, MAX_LOG_RATIO)):,.2f}" for v in (log_ratio.mean, log_ratio.low, log_ratio.high)
    )
    return f"{method.name} has {mean}× the error" + (f" ({low} to {high})" if log_ratio.is_bounded else "")


def _iter_ranking_sentences(comparison: Comparison, best: Method) -> Iterator[str]:
    overall, metric, source_count = comparison.overall, comparison.metric, len(comparison.sources)
    others = [method for method, score in overall.items() if method is not best and score.mean is not None]
    others.sort(key=lambda method: metric.to_error(overall[method].mean or 0))
    if not others:
        return
    win_count = sum(scores[best].outcome == "best" for scores in comparison.by_source.values())
    wins = f", and the best score on {win_count} of {source_count} sources" if source_count > 1 else ""
    yield f"{best.name} has the best {metric.label}, {metric.format_score(overall[best].mean)}{wins}."
    worse = [method for method in others if overall[method].outcome == "worse"]
    for method in others:
        score, gap = overall[method], _describe_gap(comparison, method, best)
        if score.outcome == "tie" and score.log_ratio.is_bounded:
            yield f"{gap}, which is a tie."
        elif method in worse[:1]:
            yield f"{gap}, which is worse."
        elif method is others[0]:
            yield f"{gap}."
    if worse[1:]:
        yield f"{join_names(method.name for method in worse[1:])} {'are' if worse[2:] else 'is'} worse too."
    units = list(map(comparison.get_paired_unit, others))
    if any(units):
        pairing = " or ".join(sorted({f"{unit}" for unit in units if unit}))
        yield f"Ranges are {CONFIDENCE_LEVEL:.0%} intervals, paired over {pairing}."
    if untested := [method.name for method, unit in zip(others, units, strict=True) if not unit]:
        subject = "No difference is" if len(untested) == len(others) else f"The gap of {_list_methods(untested)} is not"
        yield f"{subject} tested, since that takes two seeds or two sources."


def _iter_baseline_sentences(comparison: Comparison) -> Iterator[str]:
    if not (baselines := comparison.baseline_scores):
        return
    metric = comparison.metric
    if comparison.best and (best_score := comparison.overall[comparison.best].mean) is not None:
        score = comparison.average_scores(baselines)
        if metric.to_error(score) < metric.to_error(best_score):
            yield f"The classical baseline has a better {metric.label} than every method, {metric.format_score(score)}."
    if fractions := [record.trained_fraction for record in comparison.records if record.trained_fraction < 1]:
        subject = "the models were" if len(fractions) == len(comparison.records) else "some models were"
        percentages = format_range(fractions, "{:.0%}".format)
        yield f"The baseline uses every sample of the source, and {subject} trained on {percentages} of them."


def describe_references(ranking: Comparison) -> str:
    """Describe the scoring of a comparison against references."""
    counts = [record.blocks.samples for record in ranking.records if record.blocks]
    notes = [note for record in ranking.records if record.reference for note in record.reference.notes]
    scoring = [f"A reference score is that of the stored model, on {format_range(counts)} samples of the reference."]
    return " ".join([*scoring * bool(counts), "No reference was used to train or to select.", *dict.fromkeys(notes)])


def format_findings(comparison: Comparison) -> str:
    """State the ranking, and what limits it: diverged or missing runs, and unequal budgets."""
    sentences = list(_iter_ranking_sentences(comparison, comparison.best)) if comparison.best else []
    sentences += _iter_baseline_sentences(comparison) if comparison.is_against_reference else []
    for method in comparison.methods:
        if diverged_count := len(method.records) - len(method.finished_records):
            sentences.append(
                f"{method.name} diverged in {diverged_count} of {format_count(len(method.records), 'run')}."
            )
    if incomplete := [method.name for method in comparison.methods if method not in comparison.overall]:
        sentences.append(f"There is no mean for {join_names(incomplete)}, for lack of a run on every source.")
    for source in comparison.sources:
        counts = {m.name: m.candidates[source].record.params for m in comparison.methods if source in m.candidates}
        if smaller := [name for name, count in counts.items() if count < MIN_SIZE_FRACTION * max(counts.values())]:
            verb = "have" if smaller[1:] else "has"
            sentences.append(
                f"{_list_methods(smaller)} {verb} under {MIN_SIZE_FRACTION:.0%} of the largest method's parameters."
            )
            break
    if not _has_equal_budgets(comparison):
        sentences.append("The methods did not train for the same steps at the same batch size.")
    return " ".join(sentences)


def _has_equal_budgets(comparison: Comparison) -> bool:
    columns = map(comparison.list_candidates, comparison.sources)
    return all(len({(c.training.steps, c.training.batch_size) for c in column}) == 1 for column in columns)


def format_protocol(comparison: Comparison) -> list[str]:
    """Return paragraphs on the training, the scoring and the test."""
    records, finished = comparison.records, [record for record in comparison.records if not record.diverged]
    trainings = [record.config.training for record in records]
    epochs = [
        t.steps * t.batch_size / (r.dataset.train_count if t.holdout else r.dataset.sample_count)
        for r, t in zip(records, trainings, strict=True)
    ]
    budget = (
        f"{'On each source, every method' if _has_equal_budgets(comparison) else 'A run'} trained for "
        f"{format_range(t.steps for t in trainings)} steps of {format_range(t.batch_size for t in trainings)} samples, "
        f"which is {format_range(epochs, format_rounded)} epochs."
    )
    scoring = []
    for holdout, text in (
        (True, "A held-out score is on {} test samples, at the step that validation selected."),
        (False, "A training score is on {} training samples, at the last step. It does not measure generalization."),
    ):
        if counts := [r.blocks.samples for r in finished if r.blocks and r.config.training.holdout == holdout]:
            scoring.append(text.format(format_range(counts)))
    if finished and all("SSIM" in record.measures for record in finished):
        scoring.append("SSIM includes the training pixels, and is estimated from patches on a large image.")
    if improving := [m.name for m in comparison.methods if 2 * sum(r.improving for r in m.records) > len(m.records)]:
        subject = "every method" if len(improving) == len(comparison.methods) else join_names(improving)
        scoring.append(f"Most runs of {subject} were still improving, so a longer budget may change the order.")
    devices = sorted({record.device for record in records})
    scoring.append(f"Time counts optimizer steps only, on {join_names(devices)}.")
    scoring += ["Times from different devices are not comparable."] if len(devices) > 1 else []
    tests = {
        "seeds": "The test is a paired t-interval of the log error ratio to the best method, over seeds, widened by a "
        "jackknife over the scored samples. It holds for these sources, and not for others like them.",
        "sources": "With one seed, the test is a paired t-interval of the log error ratio to the best, over sources.",
    }
    units = {comparison.get_paired_unit(method) for method in comparison.methods if method is not comparison.best}
    testing = [text for unit, text in tests.items() if unit in units]
    testing += ["A tie is an interval that includes zero, with no correction for multiple comparisons."] * bool(testing)
    return [" ".join(sentences) for sentences in ([budget, *comparison.notes], scoring, testing) if sentences]
