"""The sentences with which a run's report opens. The terminal prints some of them too, so that the two agree."""

from collections.abc import Iterator, Sequence

from fedgeom.core.record import Record
from fedgeom.core.trust import SMALL_SITE, TRUSTED, UNTRUSTWORTHY
from fedgeom.evaluation.intervals import wilson
from fedgeom.reports.next_steps import about_noisy_sites, noisy_sites
from fedgeom.reports.run_facts import Part, RunFacts
from fedgeom.reports.wording import counted, percent, quoted, series

_WIDE_INTERVAL = 0.1
_SWING = 0.02
_FEW_TEST_ROWS = 10
_CLEAR_GAP = 0.05


def quality(facts: RunFacts) -> Iterator[str]:
    """Say how accurate the model is, or why that is not known."""
    if facts.summary is None:
        done, planned = facts.progress.get("exchanges", 0), facts.report_data["planned_exchanges"]
        yield (
            f"There is no model. {facts.error}"
            if facts.error
            else (
                f"There is no model yet: {done:,} of about {counted(planned, 'exchange')} are saved. "
                "The same command carries on from there."
            )
        )
        if scored := [each for each in facts.rounds if "accuracy" in each]:
            yield f"After round {scored[-1]['round']}, its test accuracy was {percent(scored[-1]['accuracy'])}."
        return
    if not (scores := facts.scores):
        remedy = "The coordinator can add some." if facts.at_site else "Name some labelled rows with --test."
        if at_sites := [site["accuracy"] for site in facts.sites if site.get("accuracy", {}).get("shared") is not None]:
            share = sum(each["shared"] * each["rows"] for each in at_sites) / sum(each["rows"] for each in at_sites)
            yield f"By the sites' figures below, the shared model is right on about {percent(share)} of their rows."
            yield f"It was given no common test data. {remedy}"
        else:
            yield f"Nobody can say, as it was given no test data. {remedy}"
        return
    yield (
        f"It is right on {percent(scores['accuracy'])} of {counted(scores['samples'], f'{facts.role} row')}. "
        f"On more data of that kind, expect {_between(scores['accuracy_interval'])} (a 95% interval)."
    )
    if commonest := max(facts.recalls, key=lambda part: part.rows, default=None):
        share = percent(commonest.rows / scores["samples"])
        yield f"Always answering {quoted(commonest.name)} would be right on {share}."
    yield f"With every class counting the same, the model scores {percent(scores['balanced_accuracy'])}."
    if facts.at_site:
        yield "These rows are the coordinator's, and may be unlike this site's."
    if "sensitivity" in scores and "specificity" in scores:
        yield (
            f"It finds {percent(scores['sensitivity'])} of {quoted(scores['positive'])} "
            f"({_between(scores['sensitivity_interval'])}), and clears {percent(scores['specificity'])} of the rest "
            f"({_between(scores['specificity_interval'])})."
        )


def weaknesses(facts: RunFacts) -> Iterator[str]:
    """Name the classes, domains and sites at which the model does clearly worse than overall."""
    if facts.summary is None:
        yield "This is known once the run has finished."
        return
    yield from about_noisy_sites(facts.sites)
    if facts.recalls:
        yield _weak_parts(facts.recalls, facts.scores["accuracy"], "class")
    elif recall := facts.scores.get("recall"):
        yield f"Recall is lowest for {_with(min(recall, key=recall.get), percent(min(recall.values())))}."
    elif not all("labels" in site for site in facts.sites):
        yield "Without test data no class can be called weak."
    else:
        rarest = min(range(len(facts.classes)), key=facts.label_counts.__getitem__)
        yield (
            "Without test data no class can be called weak. The rarest is "
            f"{quoted(facts.classes[rarest])}, with {counted(facts.label_counts[rarest], 'row')}."
        )
    if len(facts.domains) > 1:
        named_as_sites = {part.name for part in facts.domains} <= {site["name"] for site in facts.sites}
        yield _weak_parts(facts.domains, facts.scores["accuracy"], "site" if named_as_sites else "domain")
    if len(facts.sites) > 1 and "agreement" in facts.site_figures and not noisy_sites(facts.sites):
        yield _disagreeing_sites(facts.sites)


def workload(facts: RunFacts) -> Iterator[str]:
    """Say how many labels need checking, at which sites and in which classes."""
    if facts.summary is None:
        yield "Labels are judged when the run closes."
        return
    if review := facts.summary.get("review"):
        yield from changes(review, facts.summary)
    if not facts.report_data["audited"]:
        yield f"The method {facts.summary['method']} does not judge labels. The default method, fedjoint, does."
        return
    sites = [site for site in facts.sites if "flagged" in site]
    if silent := [quoted(site["name"]) for site in facts.sites if "flagged" not in site]:
        yield f"Each site has its own list. Its length is not shared by {series(silent)}: see policy.share_noise_rate."
    if not sites:
        return
    yield from _flags(facts, sites)
    yield from other_faults(sites)


def _flags(facts: RunFacts, sites: Sequence[Record]) -> Iterator[str]:
    flagged, rows = (sum(site[name] for site in sites) for name in ("flagged", "samples"))
    if not flagged:
        yield f"None of the {rows:,} labels looks wrong. Each site's review page still offers a few at random."
        return
    yield f"{flagged:,} of {counted(rows, 'label')} ({percent(flagged / rows)}) should be checked."
    busiest = sorted((site for site in sites if site["flagged"]), key=lambda site: -site["flagged"])
    if len(sites) > 1:
        yield f"By site: {series([_with(site['name'], format(site['flagged'], ',')) for site in busiest])}."
    shares = {
        facts.classes[label]: count / facts.label_counts[label] for label, count in facts.report_data.get("flags", ())
    }
    if worst := sorted(shares, key=lambda name: -shares[name])[:3]:
        yield f"Most often in doubt: rows labelled {series([_with(name, percent(shares[name])) for name in worst])}."
    if facts.summary and (found := facts.summary.get("detection")) and found["errors"]:
        yield (
            f"By the true labels, the flags catch {found['found']:,} of {counted(found['errors'], 'error')}, with "
            f"{counted(flagged - found['found'], 'false alarm')}."
        )


def changes(review: Record, summary: Record) -> Iterator[str]:
    """Say what the corrections changed, from the summary's entry `review`."""
    yield (
        f"The corrections changed {counted(review['relabelled'], 'label')}, confirmed {review['confirmed']:,} and "
        f"excluded {counted(review['excluded'], 'row')}."
    )
    if review["unsure"]:
        yield f"Left as unsure: {review['unsure']:,}."
    before = review.get("before", {})
    if "accuracy" in before:
        yield f"Test accuracy went from {percent(before['accuracy'])} to {percent(summary['test']['accuracy'])}."
    if "flagged" in before:
        now = sum(site["flagged"] for site in summary["sites"])
        yield f"Labels to check went from {before['flagged']:,} to {now:,}."


def doubts(facts: RunFacts) -> Iterator[str]:
    """List the reasons for which the report's figures and flags might mislead."""
    scores, sites = facts.scores, facts.sites
    if facts.summary is None:
        yield "Anything on this page: the run has not finished."
    yield from (facts.summary or facts.report_data)["warnings"]
    if scores:
        low, high = scores["accuracy_interval"]
        if high - low > _WIDE_INTERVAL:
            yield f"The accuracy is rough, as it rests on only {counted(scores['samples'], 'row')}."
        if scores.get("last_rounds_std", 0) > _SWING:
            yield (
                f"Training had not settled: over the last rounds, accuracy averaged "
                f"{percent(scores['last_rounds_accuracy'])} and moved by {100 * scores['last_rounds_std']:.1f} points."
            )
        tested = {part.name: part.rows for part in facts.recalls}
        if tested and (thin := [quoted(name) for name in facts.classes if tested.get(name, 0) < _FEW_TEST_ROWS]):
            yield f"Any figure for {series(thin)}: under {_FEW_TEST_ROWS} {facts.role} rows each."
    if facts.summary and facts.report_data["audited"]:
        if "flagged" in facts.site_figures and "noise_rate" not in facts.site_figures:
            yield "This method's scores put the labels in order, but are no probabilities."
        yield from verdicts(sites)
        unjudged = [site for site in sites if "trust" not in site and site.get("flagged", True)]
        if small := [quoted(site["name"]) for site in unjudged if 0 < (site["samples"] or 0) < SMALL_SITE]:
            yield f"The flags at {series(small)}: with under {SMALL_SITE} rows, right labels look wrong more often."
        yield "A flag is a suspicion. Hard cases get flagged too, and a mistake that is made every time is not."
    if "note" in scores:
        yield scores["note"]
    if facts.summary:
        yield "Nothing here says how the model does on data unlike these sites', such as from another camera."


def verdicts(sites: Sequence[Record]) -> Iterator[str]:
    """Name the sites and classes whose audit is not trusted, in one sentence for each reason."""
    found: dict[tuple[str, str, str, str], list[str]] = {}
    for site in (site for site in sites if "trust" in site):
        trust, name = site["trust"], quoted(site["name"])
        if trust["verdict"] != TRUSTED:
            found.setdefault(("at", trust["verdict"], trust["reason"], trust["remedy"]), []).append(name)
        for label, entry in trust["classes"].items():
            if entry["verdict"] != TRUSTED and entry["reason"] != trust.get("reason"):
                key = ("for", entry["verdict"], entry["reason"], entry["remedy"])
                found.setdefault(key, []).append(f"{quoted(label)} at {name}" if len(sites) > 1 else quoted(label))
    for key in sorted(found, key=lambda key: (key[0], key[1] != UNTRUSTWORTHY)):
        preposition, verdict, reason, remedy = key
        yield f"The audit is {verdict} {preposition} {series(found[key])}. {reason} {remedy}"


def other_faults(sites: Sequence[Record]) -> Iterator[str]:
    """Count the rows that may be of no class, and the near-duplicates whose labels differ."""
    if no_class := sum(site.get("no_class", 0) for site in sites):
        yield f"{counted(no_class, 'row')} may belong to none of the classes."
    if duplicates := sum(site.get("near_duplicates", 0) for site in sites):
        yield f"Marked as near-duplicates whose labels differ: {counted(duplicates, 'row')}."


def _weak_parts(parts: Sequence[Part], overall: float, kind: str) -> str:
    weak = sorted((part for part in parts if part.interval[1] < overall), key=lambda part: part.share)
    if not weak:
        return f"The model is not clearly less accurate for any one {kind}."
    return f"Clearly weak, by {kind}: {series([_with(part.name, f'{percent(part.share)} right') for part in weak])}."


def _disagreeing_sites(sites: Sequence[Record]) -> str:
    overall = sum(site["agreement"] * site["samples"] for site in sites) / sum(site["samples"] for site in sites)
    highest = {site["name"]: wilson(round(site["agreement"] * site["samples"]), site["samples"])[1] for site in sites}
    low = sorted(
        (site for site in sites if highest[site["name"]] < overall - _CLEAR_GAP), key=lambda site: site["agreement"]
    )
    opening = f"The model agrees with {percent(overall)} of the training labels"
    if not low:
        return f"{opening}, and no site is clearly below that."
    named = series([_with(site["name"], percent(site["agreement"])) for site in low])
    return f"{opening}, but with fewer at {named}. Either more labels are wrong there, or the data is harder."


def _with(name: str, figure: str) -> str:
    return f"{quoted(name)} ({figure})"


def _between(interval: Sequence[float]) -> str:
    return " to ".join(map(percent, interval))
