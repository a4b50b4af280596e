"""Everything that may leave a site besides the fields which its stages declare in `uploads`.

The site checks each answer against this before sending it, and the disclosure statement is made from it. So a field
cannot be sent without appearing on that page.
"""

from fedgeom.config.privacy import PrivacySettings
from fedgeom.core.record import Record, leaves
from fedgeom.deployment.settings import Policy

MEANINGS = {
    "version": "the version of fedgeom",
    "about/rows": "the number of rows",
    "about/shape": "the size of one input",
    "about/features": "for a table, the names of its columns",
    "about/columns": "for a table, each column's kind and unit, whether it has gaps or repeats the label, and the "
    "names of its categories that have at least policy.min_rows rows",
    "about/encoder": "the encoder's name and settings",
    "about/key": "a signed public key for this run's masks",
    "versions": "which of its saved steps the site holds",
    "seconds": "how long each step took",
    "fault": "if the site cannot go on, one of a few fixed phrases",
    "disclosed/shares_noise": "whether the site shares its noise rate",
    "disclosed/samples": "the number of rows, by consent",
    "disclosed/labels": "the number of rows with each label, by consent",
    "disclosed/flagged": "the number of labels to check, by consent",
    "disclosed/noise_rate": "the estimated share of wrong labels, by consent",
    "disclosed/disagreements": "which classes the site labels otherwise than the others, and whether its embeddings "
    "are unlike theirs, by consent",
    "disclosed/accuracy": "the accuracy alone, shared and adapted, and how many rows it rests on, by consent",
}
"""What each field holds, by its path in an answer. None of them is ever masked."""


def permitted_fields(privacy: PrivacySettings, policy: Policy) -> list[str]:
    """Return the fields of `MEANINGS` that a site may send under these settings."""
    conditions = {
        "about/rows": not privacy.is_on,
        "about/key": privacy.secure_sums,
        "seconds": not privacy.is_on,
        "disclosed/samples": privacy.is_on and (policy.share_class_counts or policy.share_noise_rate),
        "disclosed/labels": policy.share_class_counts,
        "disclosed/flagged": policy.share_noise_rate,
        "disclosed/noise_rate": policy.share_noise_rate,
        "disclosed/disagreements": policy.share_noise_rate,
        "disclosed/accuracy": policy.share_accuracy,
    }
    return [field for field in MEANINGS if conditions.get(field, True)]


def declared_as(path: str) -> str:
    """Return the field of `MEANINGS` that holds the leaf at this path, or the path itself if there is none."""
    return next((field for field in MEANINGS if f"{path}/".startswith(f"{field}/")), path)


def only_permitted(body: Record, privacy: PrivacySettings, policy: Policy) -> Record:
    """Return an answer's body without the fields that these settings withhold. An undeclared one raises `TypeError`."""
    permitted = permitted_fields(privacy, policy)
    for path, _ in leaves(body):
        if path[0] != "reply" and declared_as("/".join(path)) not in MEANINGS:
            raise TypeError(f"The field '{'/'.join(path)}' is not declared, so it may not leave.")

    def kept(node: Record, prefix: str) -> Record:
        return {key: value for key, value in node.items() if prefix + key in permitted or prefix + key not in MEANINGS}

    return {key: kept(value, f"{key}/") if isinstance(value, dict) else value for key, value in kept(body, "").items()}
