"""The disclosure statement: what leaves a site under a plan and a policy, for the site's privacy officer.

It needs no data and no connection. Its lists come from the stages' `uploads` and from `declarations.py`, against
which the site checks every answer. `fedgeom disclosure` prints it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedgeom.config.privacy import PrivacySettings
from fedgeom.config.run import RunSettings
from fedgeom.core.record import Record
from fedgeom.deployment import certificates
from fedgeom.deployment.declarations import MEANINGS, declared_as, permitted_fields
from fedgeom.deployment.invitations import Invitation
from fedgeom.deployment.plan import example_tasks, settings_of
from fedgeom.deployment.settings import Policy
from fedgeom.methods.base import Task
from fedgeom.pipeline.privacy import privacy_cautions
from fedgeom.reports.statement import Bullets, Section, Table
from fedgeom.reports.wording import counted, size
from fedgeom.stats.gaussian_dp import detection_rate, mu_for
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.settings import parse
from fedgeom.utils.version import installed_version


def before_run(invitation: Invitation, policy: Policy, method: str | None = None) -> list[Section]:
    """Return the statement for the invitation's plan, or for that plan with another `method`."""
    if invitation.plan is None and method is None:
        raise InputError("This invitation is too old to name a method. Ask for a new one, or pass --method.")
    plan = invitation.plan.model_dump() if invitation.plan else {"tables": {"model": invitation.model}}
    return _statement(invitation, policy, plan | {"method": method or plan["method"]})


def after_run(invitation: Invitation, policy: Policy, log: Sequence[Record]) -> list[Section]:
    """Return the statement with what each run in the `log` sent.

    It describes the plan and the policy under which the site last joined a run, if the log has them.
    """
    if joined := [line for line in log if "plan" in line]:
        sections = _statement(invitation, parse(Policy, joined[-1]["policy"], "policy"), joined[-1]["plan"])
    else:
        sections = before_run(invitation, policy)
    runs = dict.fromkeys(line["run"] for line in log)
    return [*sections, *(_what_left([line for line in log if line["run"] == run]) for run in runs)]


def _statement(invitation: Invitation, policy: Policy, plan: Record) -> list[Section]:
    run = settings_of(plan["method"], 0, plan["tables"], {"data": {"sites": {invitation.site: Path()}}}, Path())
    is_private, peers = run.privacy.epsilon is not None, policy.others_than(invitation.site)
    policy = policy.under_differential_privacy() if is_private else policy
    sites = plan.get("sites") or [invitation.site, *(peers or ("second", "third"))]
    tasks = example_tasks(run, sites, [str(name) for name in invitation.classes])
    tasks = tasks[:1] if is_private else tasks  # A private run takes no table.
    risks = _not_protected_by_noise(run, tasks[0]) if is_private else _not_protected(policy, run, tasks[0])
    return [
        Section(f"What leaves the site '{invitation.site}'", [*_overview(invitation, policy, run)]),
        Section("What is sent", [*_what_is_sent(policy, run, tasks)]),
        Section("Who can see it", [*_who_sees(invitation, policy, run)]),
        Section("The guarantee", [*_guarantee(policy, run)]),
        Section("What is not protected", [Bullets("These risks remain:", [*risks])]),
    ]


def _overview(invitation: Invitation, policy: Policy, run: RunSettings) -> Iterator[str]:
    yield (
        f"This site helps to train a classifier for {quote_names([*map(str, invitation.classes)], 10)}, by the method "
        f"{run.method} of fedgeom {installed_version()}. Its coordinator is at {invitation.address}, with the "
        f"fingerprint {certificates.fingerprint(invitation.authority)}."
    )
    yield (
        f"Secure sums are {'on' if run.privacy.secure_sums else 'off'}, and differential privacy is "
        f"{'off' if run.privacy.epsilon is None else 'on'}."
    )
    if not policy.permits([part.name for part in run.recipe.parts]):
        yield "The site's policy refuses this method, so the site would send nothing but that refusal."
    if policy.peers and not run.privacy.secure_sums:
        yield "The site lists its peers and this plan has no secure sums, so it would send nothing but a refusal."
    if policy.epsilon is not None and run.privacy.epsilon is None:
        yield "The site has a privacy budget and this plan is not private, so it would send nothing but a refusal."
    if policy.whole_noise and run.privacy.epsilon is not None and run.privacy.splits_noise:
        yield "The site does not rely on other sites' noise and this plan does, so it would send nothing but a refusal."
    if policy.epsilon is not None:
        yield "The site's policy allows only differentially private runs of fedjoint."
    elif policy.allow is None:
        excepted = f" except {', '.join(policy.refuse)}" * bool(policy.refuse)
        yield (
            f"The site's policy lets the coordinator start any other method{excepted}, which this page does not "
            "cover. To rule that out, set policy.allow."
        )
    else:
        yield f"The site's policy allows only these methods and add-ons: {', '.join(policy.allow) or 'none'}."


def _what_is_sent(policy: Policy, run: RunSettings, tasks: Sequence[Task]) -> Iterator[str | Bullets]:
    yield "No image, text, table row, id or file name is sent. The list of labels to check stays at the site."
    yield (
        "Below, a row is one image, text or table row with its label. Its input, or embedding, is the list of "
        "numbers that stands for it, from which a rough image, or much of a text, can be rebuilt. Folds are five fixed "
        "parts of the rows. Weights and heads are models, and a gradient is a change to one. An outer product holds "
        "the product of every pair of an input's numbers. The words in brackets name each field in the site's log."
    )
    if run.privacy.secure_sums:
        yield "A masked figure has random numbers added to it, which cancel out only in the sum over all sites."
    uploads = {
        f"{upload.content} ({stage.name}: {name})": None
        for task in tasks
        for stage in run.recipe.stages(task)
        for name, upload in stage.uploads.items()
    }
    form = "masked" if run.privacy.secure_sums else "as they are"
    if uploads:
        yield Bullets(f"Figures computed from the site's rows are sent {form}:", list(uploads))
    others = [f"{MEANINGS[name]} ({name})" for name in permitted_fields(run.privacy, policy)]
    yield Bullets("These are sent too, and are never masked:", others)
    yield "The site refuses to send any other field, and logs each message in outgoing.jsonl before it is sent."


def _who_sees(invitation: Invitation, policy: Policy, run: RunSettings) -> Iterator[str | Bullets]:
    if not run.privacy.secure_sums:
        yield "The coordinator sees all of it, for this site by itself."
    elif peers := policy.others_than(invitation.site):
        lead = (
            "The coordinator sees the unmasked fields. Of the masked ones, it learns only the sum over this site and "
            "the following sites:"
        )
        yield Bullets(lead, [f"'{name}', with the fingerprint {fingerprint}" for name, fingerprint in peers.items()])
    else:
        yield (
            "The coordinator sees the unmasked fields. Of the masked ones it learns only sums over the sites. This "
            "site will not join until it has the other sites' fingerprints."
        )
    yield "The other sites receive the model, and figures that the method derives from all sites' replies."
    yield "Nobody else sees the content: the connection is encrypted, and ends at the coordinator."


def _guarantee(policy: Policy, run: RunSettings) -> Iterator[str]:
    if run.privacy.secure_sums:
        yield (
            "From the masked figures, the coordinator learns their sum in each exchange and nothing more. This holds "
            "even if it records or alters the messages, provided that the fingerprints came from the other sites "
            "themselves. If it colludes with some sites, it learns the sum over the rest."
        )
    if policy.min_rows > 1:
        yield (
            f"No figure is computed from fewer than {policy.min_rows} rows, and smaller classes are left out. That is "
            "a precaution, and not a proof that no row can be worked out."
        )
    if run.privacy.epsilon is None:
        yield "There is no mathematical bound on what the figures or the model reveal about one row."
    else:
        yield from _differential_privacy(policy, run.privacy, run.privacy.epsilon)
    yield "Nobody outside the fedgeom project has reviewed this design or its code."


def _differential_privacy(policy: Policy, privacy: PrivacySettings, epsilon: float) -> Iterator[str]:
    yield (
        f"The run is differentially private, with ε = {epsilon:g} and δ = {privacy.delta:g}. Whatever the coordinator "
        "asks, all that it and the other sites see is nearly as likely with any one row of this site as without it. "
        f"In figures: if a test for a row's presence raises a false alarm 1% of the time, it finds at most "
        f"{detection_rate(mu_for(epsilon, privacy.delta), 0.01):.1%} of the rows that are present."
    )
    if privacy.splits_noise:
        yield "The sites share the noise, so this holds if at most one other site colludes with the coordinator."
    else:
        yield "This site adds all the noise itself, so this holds whatever the coordinator and the other sites do."
    if policy.epsilon is None:
        yield "The site has set no policy.epsilon, so the coordinator could also start runs with less noise or none."
    else:
        yield (
            f"Runs add up. The site records each in a ledger before its first reply, and refuses any that would take "
            f"the total over ε = {policy.epsilon:g} at δ = {policy.delta:g}."
        )


def _not_protected_by_noise(run: RunSettings, task: Task) -> Iterator[str]:
    yield (
        "The guarantee is for one row. A person with several rows, or a row that is held twice, is protected less: "
        "for two rows, one run gives the guarantee that four runs together give for one row."
    )
    yield "The noise does not hide facts about the whole site, such as its rough size, classes and rate of errors."
    if run.privacy.splits_noise:
        yield "Each further site that colludes with the coordinator takes away its share of the noise, and raises ε."
    yield "The site's audit, report and adapted model are computed from its exact data, and must stay at the site."
    yield "Edits between runs are not covered if they compare rows, as correcting only the most suspect rows does."
    yield "The names of the sites and classes are not hidden, and nor is the data on which the encoder was trained."
    yield "The budget holds only while its ledger does. A ledger that is deleted starts again from nothing."
    yield "The coordinator sees the site's network address, and when it answers, which hints at its size."
    yield "Noisy values are rounded against leaks through floating-point arithmetic. That is a defence, not a proof."
    yield from privacy_cautions(run, task)


def _not_protected(policy: Policy, run: RunSettings, task: Task) -> Iterator[str]:
    if run.privacy.secure_sums:
        yield "The sums are exact. For a class that only this site holds, the sum over all sites is this site's own."
        yield "A coordinator that colludes with all other sites sees this site's figures."
        yield from privacy_cautions(run, task)
    else:
        yield "The coordinator learns the site's size and mix of classes, and often its share of wrong labels."
    if policy.min_rows == 1:
        yield "With policy.min_rows = 1, a figure may be one row's own, and so give that row's embedding away."
    yield "Gradients and weights can be worked back to approximate rows, most easily where a site or a class is small."
    yield "A dishonest coordinator can send models that are crafted to single out a row or a site."
    yield "If two runs differ in a few rows, as after corrections, the difference of their sums gives those rows away."
    yield "Whoever has the model may be able to tell whether a given row was trained on."
    yield "The coordinator sees the site's network address, and when it answers, which hints at its size."


def _what_left(lines: Sequence[Record]) -> Section:
    """Return the section on one run, given its lines of the log."""
    messages, sizes = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for line in lines:
        by_row = Counter[tuple[str, str, str]]()
        for field in line["fields"]:
            by_row[_row_of(field["field"], line["stage"])] += field["bytes"]
        messages.update(by_row.keys())
        sizes.update(by_row)
    method = next((f" of {line['plan']['method']}" for line in lines if "plan" in line), "")
    fewest = min((line["fewest_rows"] for line in lines if line["fewest_rows"]), default=None)
    summary = (
        f"From {lines[0]['time']} to {lines[-1]['time']}, the site sent {counted(len(lines), 'message')} of "
        f"{size(sum(line['bytes'] for line in lines))} in all, repeats included."
    ) + (f" The fewest rows behind any figure were {fewest:,}." if fewest else "")
    rows = [[*row, f"{messages[row]:,}", size(sizes[row])] for row in sorted(messages, key=lambda row: not row[0])]
    table = Table(["Stage", "Field", "Masked", "Messages", "Size"], rows, text_columns=3)
    return Section(f"What did leave in the run {lines[0]['run'][:8]}{method}", [summary, table])


def _row_of(path: str, stage: str | None) -> tuple[str, str, str]:
    """Return the stage and the declared field to which a logged leaf belongs, and whether it was masked."""
    parts = path.split("/")
    if parts[0] != "reply":
        return "", declared_as(path), "no"
    return stage or "", parts[1], "yes" if parts[2:] in (["masked"], ["layout"]) else "no"
