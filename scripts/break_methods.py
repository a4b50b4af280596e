"""Breaks each method's key lines, one at a time and in a copy of src/, to see that a test notices.

    python scripts/break_methods.py [METHOD ...]

Only a test's own failed assertion counts as caught, and the tests must first pass on the unbroken source.
The exit status is 1 unless every break is caught. It forks, and so needs Linux or macOS.
"""

import gc
import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
SLOW_IMPORTS = ("hypothesis.strategies", "pydantic.main", "sklearn.mixture", "transformers.models.clip.modeling_clip")
OPTIONS = ("-qx", "--tb=short", "--assert=plain", "-pno:cacheprovider", "-o", "addopts=--import-mode=importlib")
PASSED, ASSERTED, CRASHED = 0, 10, 11

# A method, a file in src/fedgeom, a file in tests/methods and pytest's -k. Then the line, and its broken version.
TABLE = """
fedjoint stats/label_noise.py test_fedjoint.py worked_posterior
- return normalised(self.emitted(labelling).mul_(p))
+ return normalised(labelling * p)

fedjoint stats/label_noise.py test_fedjoint.py leaves_its_own_row_out
- return (by_row(self.transition(counts), y) * totals - left_out).clamp_(min=_TINY) / (totals - left_out)
+ return by_row(self.transition(counts), y)

fedjoint methods/fedjoint/site_fit.py test_fedjoint.py summed_gradient
- residuals = expected.sub_(targets).mul_((folds != torch.arange(FOLDS)[:, None])[:, None])
+ residuals = expected.sub_(targets)

fedjoint methods/fedjoint/site_fit.py test_fedjoint.py leaves_its_fold_out
- return torch.cat([_of_held_out_head(logits, self.folds[rows]) for logits, rows in self._blocks], -1)
+ return torch.cat([_of_held_out_head(logits, (self.folds[rows] + 1) % FOLDS) for logits, rows in self._blocks], -1)

fedjoint methods/fedjoint/fit.py test_fedjoint.py balances_the_penalty
- gradients = replies["gradients"][name] + penalty * entry["heads"]
+ gradients = replies["gradients"][name]

fedjoint methods/fedjoint/auditing.py test_trust_and_faults.py rare_label_needs_higher_odds
- flagged = (odds > needed[y]) & ~brief["rare"][y] & brief["signal"]
+ flagged = (odds > 1) & ~brief["rare"][y] & brief["signal"]

fedrg methods/fedrg.py test_fedrg.py foreign_to_its_cluster
- disagreement = 1 - vmf.label_agreement(mixture, gamma, y)
+ disagreement = vmf.label_agreement(mixture, gamma, y)

fedrg methods/fedrg.py test_fedrg.py worked_loss
- absorbed = batch_means(forward_corrected(logits, y, weights["transition"]), noisy)
+ absorbed = batch_means(forward_corrected(logits, y, weights["transition"]), mask)

fedrg methods/fedrg.py test_fedrg.py foreign_to_its_cluster
- clean = (p_clean >= self.settings.threshold) * mask
+ clean = mask

fedrg methods/fedrg.py test_fedrg.py last_transition
- weights = start.weights | {"transition": source.get("transition", self._identity())}
+ weights = start.weights | {"transition": self._identity()}

fedrg stats/vmf.py test_fedrg.py responsibilities
- clusters = r[..., None, :] * mixture["concentrations"][..., None] * cosines + mixture["weights"].log()[..., None]
+ clusters = mixture["concentrations"][..., None] * cosines + mixture["weights"].log()[..., None]

ggeur stats/moments.py test_ggeur.py spread_between_sites
- return matrix - mean.outer(mean)
+ return matrix

ggeur methods/ggeur.py test_ggeur.py offsets_have_the_pooled_shape
- offsets = noise @ shape if shape.ndim else noise * shape
+ offsets = noise @ shape.T if shape.ndim else noise * shape

ggeur methods/ggeur.py test_ggeur.py share_a_prototype
- if (domain := self.domains[other]) != self.domains[site]:
+ if domain := self.domains[other]:

fedavg methods/stages/rounds.py test_fedavg.py centralised_step
- return size_of(visit, self.task)
+ return 1

fedprox methods/baselines/fedprox.py baselines/test_heterogeneity.py trajectories and fedprox
- return plus(gradients, minus(carry["anchor"], weights), times=-self.settings.mu), carry
+ return plus(gradients, minus(carry["anchor"], weights), times=self.settings.mu), carry

moon methods/baselines/moon.py baselines/test_heterogeneity.py moons_loss
- losses = cross_entropy(logits, batch["y"]) + self.settings.mu * contrast(near, far, self.settings.temperature)
+ losses = cross_entropy(logits, batch["y"]) + self.settings.mu * contrast(far, near, self.settings.temperature)

ccvr methods/baselines/ccvr.py baselines/test_heterogeneity.py ccvr
- drawn.append((means[label] + noise @ moments.sampling_factor(covariance, 0.5, 0)).float())
+ drawn.append((means[label] + noise @ covariance).float())

feddisco methods/baselines/feddisco.py baselines/test_heterogeneity.py feddiscos_weights
- shares = (plain - self.settings.a * skews / max(skews.sum(), 1e-12) + self.settings.b).clip(min=0)
+ shares = (plain + self.settings.a * skews / max(skews.sum(), 1e-12) + self.settings.b).clip(min=0)

fedsam methods/baselines/fedsam.py baselines/test_heterogeneity.py sharpness_aware_step
- uphill = stretched(gradients)
+ uphill = stretched(scaled(gradients, -1))

fedexp methods/baselines/fedexp.py baselines/test_heterogeneity.py fedexps_step
- rate = max(1, float(means["moved"] / (2 * together))) if together else 1
+ rate = max(1, float(means["moved"] / together)) if together else 1

fedinit methods/baselines/fedinit.py baselines/test_heterogeneity.py starts_on_the_far_side
- return replace(start, weights=plus(start.weights, minus(last, start.weights), times=-self.settings.beta))
+ return replace(start, weights=plus(start.weights, minus(last, start.weights), times=self.settings.beta))

scaffold methods/baselines/scaffold.py baselines/test_heterogeneity.py trajectories and scaffold
- return plus(gradients, carry["drift"]), carry | seen
+ return plus(gradients, carry["drift"], times=-1), carry | seen

feddyn methods/baselines/feddyn.py baselines/test_heterogeneity.py trajectories and feddyn
- anchor = plus(self.parameters(start.weights), self.memory(visit).get("history", {}), times=-1)
+ anchor = self.parameters(start.weights)

fedopt methods/baselines/fedopt.py baselines/test_heterogeneity.py trajectories and fedopt
- return (self.server_rate or 0.1) * first / (second.sqrt() + self.damping), first, second
+ return (self.server_rate or 0.1) * first / (second + self.damping).sqrt(), first, second

fedproto methods/baselines/fedproto.py baselines/test_heterogeneity.py fedprotos_penalty
- distances = (z - carry["prototypes"][y]).square().mean(-1) * carry["known"][y]
+ distances = (z - carry["prototypes"][y]).square().mean(-1)

fedntd methods/baselines/fedntd.py baselines/test_heterogeneity.py fedntd
- return temperature**2 * divergence(teacher, student)
+ return temperature**2 * divergence(student, teacher)

fedmix methods/baselines/fedmix.py baselines/test_augmentation.py naive_mixing
- return (1 - mix) * (local + mix * correction) / mask.sum() + mix * others, carry
+ return (1 - mix) * (local - mix * correction) / mask.sum() + mix * others, carry

fedfa methods/baselines/fedfa.py baselines/test_augmentation.py fedfa_redraws
- drawn = (statistics + noise * ((1 + gamma) * spread).sqrt())[..., None]
+ drawn = (statistics + noise * spread.sqrt())[..., None]

fedgen methods/baselines/fedgen.py baselines/test_augmentation.py weighs_each_teacher
- agreement = (cross_entropy(logits, y.expand(len(counts), -1)) * counts[:, y] / counts[:, y].sum(0)).sum(0)
+ agreement = cross_entropy(logits, y.expand(len(counts), -1)).mean(0)

fedgen methods/baselines/fedgen.py baselines/test_augmentation.py fedgen_distils
- distilled = divergence(taught.log_softmax(-1), logits.log_softmax(-1))
+ distilled = divergence(logits.log_softmax(-1), taught.log_softmax(-1))

ggeur-local methods/baselines/ggeur_local.py test_ggeur.py own_classs_directions
- perturbed = features[:, None] + batch["noise"] @ carry["factors"][y]
+ perturbed = features[:, None] + batch["noise"] @ carry["factors"][0]

sce train/losses.py baselines/test_sce.py worked_losses
- reverse = -_LOG_OF_ZERO * (p.sum(-1) - at_label(p, y))
+ reverse = -_LOG_OF_ZERO * at_label(p, y)

fedlsr methods/baselines/fedlsr.py baselines/test_noisy_labels.py fedlsrs_loss
- squares = (mix * first.softmax(-1) + (1 - mix) * second.softmax(-1)).square()
+ squares = mix * first.softmax(-1) + (1 - mix) * second.softmax(-1)

fednoro methods/baselines/fednoro.py baselines/test_noisy_labels.py fednoros_losses
- losses = taught * divergence(teacher, adjusted) - (1 - taught) * at_label(adjusted, batch["y"])
+ losses = taught * divergence(teacher, adjusted) - at_label(adjusted, batch["y"])

fednoro methods/stages/site_detection.py baselines/test_noisy_labels.py distance_aware_average
- shares = np.array([*replies["share"].values()]) * np.exp(-gaps / (gaps.max() or 1))
+ shares = np.array([*replies["share"].values()]) * np.exp(gaps / (gaps.max() or 1))

fedelc methods/baselines/fedelc.py baselines/test_noisy_labels.py label_step_and_merge
- stepped = batch["label_logits"] - settings.label_rate * slope / self.task.train.batch_size
+ stepped = batch["label_logits"] + settings.label_rate * slope / self.task.train.batch_size

fedcorr methods/baselines/fedcorr.py baselines/test_noisy_labels.py high_dimension
- flags = in_high_component(totals, torch.ones(len(sites), dtype=torch.bool)).tolist()
+ flags = in_high_component(-totals, torch.ones(len(sites), dtype=torch.bool)).tolist()

fedcorr methods/baselines/fedcorr.py baselines/test_noisy_labels.py sweep_edits
- highest = largest(memory["losses"], torch.ones_like(suspect), self.settings.relabelled * noise)
+ highest = largest(memory["losses"], torch.ones_like(suspect), self.settings.relabelled)

fedclean methods/baselines/fedclean.py baselines/test_noisy_labels.py first_correction
- candidates = in_high_component(gain, ~kept["active"] & (log_p.argmax(1) == inferred))
+ candidates = in_high_component(gain, ~kept["active"])

fedcni methods/baselines/fedcni.py baselines/test_noisy_labels.py nearest_prototypes_label
- rows = {"x": x[used], "y": torch.where(clean, y, guess)[used], "clean": clean[used]}
+ rows = {"x": x[used], "y": y[used], "clean": clean[used]}

fedrom methods/baselines/fedrom.py baselines/test_noisy_labels.py unreliable_rows_alone
- pull = masked_mean(nearest_gap(features, sums), unreliable)
+ pull = masked_mean(nearest_gap(features, sums), mask)

zeroshot methods/stages/class_texts.py baselines/test_clip.py averaged_as_unit_vectors
- return self.layer(unit(torch.stack(encoded).mean(0)))
+ return self.layer(torch.stack(encoded).mean(0))

fedclip methods/baselines/fedclip.py baselines/test_clip.py loss_is_in_batch
- losses = [-(logits + padding).log_softmax(-1).diagonal() for logits in (pairs, pairs.T)]
+ losses = [-(logits + padding).log_softmax(-1).diagonal() for logits in (pairs, pairs)]

fedtpg methods/baselines/fedtpg.py baselines/test_clip.py names_of_its_own_classes
- context = prompt(weights, unit(weights["classifier.weight"][classes]))
+ context = prompt(weights, unit(weights["classifier.weight"]))

fed3r methods/baselines/fed3r.py baselines/test_heterogeneity.py closed_form
- ridged = matrix + self.settings.ridge * torch.eye(len(matrix), dtype=matrix.dtype)
+ ridged = matrix + len(self.task.sites) * self.settings.ridge * torch.eye(len(matrix), dtype=matrix.dtype)

pooled methods/baselines/yardsticks.py baselines/test_heterogeneity.py pooled_is_one_site
- pools = True
+ pools = False

solo methods/stages/alone.py baselines/test_heterogeneity.py solo_trains
- _local_policies = ("averaged", "local")
+ _local_policies = ("local",)
"""


class Break(NamedTuple):
    method: str
    file: str
    test_file: str
    tests: str
    line: str
    broken: str

    def occurrences(self) -> int:
        return (ROOT / "src/fedgeom" / self.file).read_text("utf-8").count(f" {self.line}\n")


def parse(table: str) -> list[Break]:
    return [
        Break._make([*heading.split(maxsplit=3), line.removeprefix("- "), broken.removeprefix("+ ")])
        for heading, line, broken in map(str.splitlines, table.strip().split("\n\n"))
    ]


BREAKS = parse(TABLE)


class Failures:
    """A pytest plugin that tells a test's failed assertion from a crash, such as an `assert` in the source."""

    def __init__(self, source: Path) -> None:
        self.source, self.asserted = source, False

    def pytest_exception_interact(self, call: pytest.CallInfo[None]) -> None:
        if call.when == "call" and call.excinfo and call.excinfo.errisinstance((AssertionError, pytest.fail.Exception)):
            self.asserted |= not any(Path(entry.path).is_relative_to(self.source) for entry in call.excinfo.traceback)


def run_tests(entries: Sequence[Break], source: Path, log: Path) -> None:
    """In a forked process, which has not imported fedgeom yet."""
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
    os.environ["PYTHONPATH"] = str(source)
    sys.path.insert(0, str(source))
    assert Path(importlib.import_module("fedgeom").__path__[0]).is_relative_to(source)
    files = {str((ROOT / "tests/methods" / own.test_file).resolve()) for own in entries}
    chosen = " or ".join(f"({Path(own.test_file).name} and ({own.tests}))" for own in entries)
    failures = Failures(source)
    status = pytest.main([*sorted(files), "-k", chosen, f"--basetemp={log.parent}/tmp", *OPTIONS], plugins=[failures])
    sys.exit(PASSED if status == pytest.ExitCode.OK else ASSERTED if failures.asserted else CRASHED)


def trial(entries: Sequence[Break], breaking: bool) -> tuple[int | None, str]:
    """How those entries' tests end on a copy of the source, and what pytest said."""
    with tempfile.TemporaryDirectory() as name:
        source, log = Path(name, "src").resolve(), Path(name, "log")
        shutil.copytree(ROOT / "src", source)
        for own in entries if breaking else ():
            path = source / "fedgeom" / own.file
            path.write_text(path.read_text("utf-8").replace(f" {own.line}\n", f" {own.broken}\n"), "utf-8")
        process = multiprocessing.get_context("fork").Process(target=run_tests, args=(entries, source, log))
        process.start()
        process.join()
        return process.exitcode, log.read_text("utf-8")


def verdict_on(entry: Break) -> str:
    if (count := entry.occurrences()) != 1:
        return f"found {count} times"
    status, output = trial([entry], breaking=True)
    if status in (PASSED, ASSERTED):
        return "caught" if status == ASSERTED else "survived"
    print(output, file=sys.stderr)
    return "crashed"


def main(methods: Sequence[str], breaks: Sequence[Break] = BREAKS) -> int | str:
    if unknown := set(methods) - {own.method for own in breaks}:
        return f"There is no entry for {', '.join(sorted(unknown))}."
    os.environ.update(OMP_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    for module in SLOW_IMPORTS:  # Once, for all the forks.
        importlib.import_module(module)
    gc.freeze()  # Or each fork's collector would walk, and so copy, all that was imported.
    entries = [own for own in breaks if own.method in methods or not methods]
    status, output = trial(entries, breaking=False)
    if status != PASSED:
        return f"{output}\nThe tests fail on the unbroken source, so they can show nothing."
    caught = 0
    for entry in entries:
        verdict = verdict_on(entry)
        caught += verdict == "caught"
        print(f"{verdict:9} {entry.method:12} {entry.line}", flush=True)
    print(f"{caught} of {len(entries)} breaks were caught.")
    return int(caught < len(entries))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
