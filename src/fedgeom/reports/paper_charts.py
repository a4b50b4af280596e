"""The figures of the FedRG and GGEUR papers, from what `pipeline/paper_figures.py` recorded in a simulated run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fedgeom.core.record import Record
from fedgeom.reports.charts import Chart, Dots, Lines, Matrix, Points, Series
from fedgeom.reports.wording import percent, quoted

PURE_SHARE = 0.8
"""A cluster is mixed unless one true class has this share of its rows."""
_MOST_NAMED_CLASSES = 12
_DETECTORS = {"geometry": "FedRG's geometry", "small_loss": "small loss"}
_PAIRINGS = {
    "same_class_same_domain": "class and domain",
    "same_class_other_domain": "class only",
    "other_class_same_domain": "domain only",
    "other_class_other_domain": "neither",
}


def paper_charts(figures: Record, classes: Sequence[str]) -> Iterator[Chart]:
    """Yield the charts for which `figures`, the entry of that name in report.json, has the data."""
    if clusters := figures.get("clusters"):
        yield _by_class(clusters, classes)
        yield _by_cluster(clusters)
        yield _affinity(clusters, classes)
    if filling := figures.get("filling"):
        yield _filling(filling, classes)
    if shapes := figures.get("shapes"):
        yield from _shapes(shapes, classes)


def mixed_clusters(clusters: Sequence[int], classes: Sequence[int]) -> set[int]:
    """Return the clusters in which no class reaches `PURE_SHARE`, given each row's cluster and true class."""
    sizes, largest = Counter(clusters), Counter[int]()
    for (cluster, _), count in Counter(zip(clusters, classes, strict=True)).items():
        largest[cluster] = max(largest[cluster], count)
    return {cluster for cluster, size in sizes.items() if largest[cluster] < PURE_SHARE * size}


def _by_class(figure: Record, classes: Sequence[str]) -> Chart:
    groups = _grouped(figure["points"], figure["class"])
    named = sorted(sorted(groups, key=lambda label: -len(groups[label]))[:_MOST_NAMED_CLASSES])
    others = [point for label in groups if label not in named for point in groups[label]]
    series = [Series.through("other classes", others, form="faint")] if others else []
    series += [Series.through(classes[label], groups[label], style=style) for style, label in enumerate(named)]
    caption = f"FedRG's directions of {len(figure['points']):,} rows at {quoted(figure['site'])}, after the last round."
    return _tsne("class", "true class", caption, series)


def _by_cluster(figure: Record) -> Chart:
    mixed, used = mixed_clusters(figure["cluster"], figure["class"]), _grouped(figure["points"], figure["cluster"])
    series = [
        Series.through(str(cluster + 1) * (len(used) <= 24), points, form="hollow" if cluster in mixed else "solid")
        for cluster, points in used.items()
    ]
    caption = (
        f"The same rows, by their likeliest cluster of that site's mixture. Hollow: the {len(mixed)} of {len(used)} "
        f"in which no class has {PURE_SHARE:.0%} of the rows."
    )
    return _tsne("cluster", "vMF cluster", caption, series)


def _tsne(name: str, by: str, caption: str, series: Sequence[Series]) -> Chart:
    axes = {"x_label": "t-SNE, first axis", "y_label": "t-SNE, second axis"}
    return Points(name=f"tsne-by-{name}", title=f"t-SNE by {by}", caption=caption, series=series, **axes)


def _affinity(figure: Record, classes: Sequence[str]) -> Chart:
    return Matrix(
        name="class-to-cluster",
        title="The class-to-cluster matrix",
        caption=f"As {quoted(figure['site'])} learnt it. The detector can work only where the rows differ.",
        x_label="vMF cluster",
        y_label="Label",
        rows=classes,
        columns=[str(number) for number in range(1, len(figure["affinity"][0]) + 1)],
        values=figure["affinity"],
        value_label="Share of the label in the cluster",
    )


def detection_charts(rounds: Sequence[Record]) -> Iterator[Chart]:
    """Yield each detector's AUC and F1 over the rounds, if the rounds recorded them."""
    if not (rounds := [each for each in rounds if each.get("detection")]):
        return
    for score, title, reference in (("auc", "AUC", ("chance", 0.5)), ("f1", "F1", None)):
        series = []
        for detector in rounds[-1]["detection"]:
            scores = {each["round"]: each["detection"].get(detector, {}).get(score) for each in rounds}
            if known := {number: value for number, value in scores.items() if value is not None}:
                series.append(Series(_DETECTORS.get(detector, detector), [*known], [*known.values()]))
        if series:
            yield Lines(
                name=f"detection-{score}",
                title=f"Detection over the rounds: {title}",
                caption="Each detector's view at every site's latest visit, against the true labels.",
                x_label="Round",
                y_label=f"{title} in finding wrong labels",
                series=series,
                reference=reference,
                y_range=(0, 1.03),
            )


def _filling(figure: Record, classes: Sequence[str]) -> Chart:
    parts = {"elsewhere": "real, at other sites", "generated": "generated here", "real": "real, at this site"}
    looks: Record = {"elsewhere": {"form": "faint"}, "generated": {"style": 0, "form": "hollow"}, "real": {"style": 1}}
    return Points(
        name="generated-points",
        title="GGEUR's real and generated points",
        caption=f"The class {quoted(classes[figure['class']])} at {quoted(figure['site'])}, which holds "
        f"{percent(figure['share'])} of it. The generated points should cover the grey ones.",
        x_label="The class's first principal axis",
        y_label="Its second principal axis",
        series=[Series.through(name, figure[part], **looks[part]) for part, name in parts.items() if figure[part]],
    )


def _shapes(figure: Record, classes: Sequence[str]) -> Iterator[Chart]:
    overlap = f"Overlap of the {figure['axes']} main axes"
    means = {name: figure[key] for key, name in _PAIRINGS.items() if figure.get(key) is not None}
    yield Dots(
        name="shape-overlap",
        title="Does a class have the same shape in every domain?",
        caption="GGEUR assumes so. If it holds, two sets of rows that share only their class overlap about as much as "
        "two that share their domain too, and far more than two that share neither.",
        x_label=overlap,
        y_label="What two sets share",
        rows=[*means, "random axes"],
        series=[Series("", [*means.values(), figure["chance"]], range(len(means) + 1))],
    )
    names = [classes[label] for label in figure["classes"]]
    yield Matrix(
        name="shape-overlap-by-class",
        title="Shapes across domains, class by class",
        caption=f"Means over all pairs of the {figure['domains']} domains. The premise asks for a bright diagonal.",
        x_label="Class in one domain",
        y_label="Class in another",
        rows=names,
        columns=names,
        values=figure["across"],
        value_label=overlap,
    )


def _grouped(points: Sequence[Sequence[float]], groups: Sequence[int]) -> dict[int, list[Sequence[float]]]:
    return {key: [point for point, at in zip(points, groups, strict=True) if at == key] for key in sorted(set(groups))}
