"""Breaks each line that a promise of privacy rests on, as `break_methods.py` does, to see that a test notices.

python scripts/break_privacy.py [TOPIC ...]
"""

import sys

from break_methods import main, parse

# A topic, a file in src/fedgeom, a test file from tests/methods and pytest's -k. Then the line, and its broken version.
TABLE = """
masks core/masks.py ../core/test_masks.py exact_to_rounding
- block[:, 1] += carries[:, 0].astype(np.uint64)
+ pass

masks core/masks.py ../core/test_masks.py twos_complement
- words[:, 1] = high.astype(np.int64) - (low < 0)
+ words[:, 1] = high.astype(np.int64)

masks core/secure_sums.py ../core/test_masks.py look_uniform
- words = masks.masked(numbers, added, subtracted)
+ words = masks.masked(numbers, [], [])

masks core/secure_sums.py ../core/test_masks.py look_uniform
- context = json.dumps([self.keys.run, *sorted((request.site, peer)), request.stage, request.number])
+ context = json.dumps([self.keys.run, *sorted((request.site, peer)), request.stage])

masks core/secure_sums.py ../core/test_masks.py overflow
- largest = masks.LARGEST_SUM / (len(peers) + 2)
+ largest = masks.LARGEST_SUM

masks core/secure_sums.py ../core/test_masks.py among_too_few
- if request.site not in cohort or len(cohort) < least or not cohort <= self.keys.public.keys():
+ if request.site not in cohort or not cohort <= self.keys.public.keys():

refusals deployment/site/key_exchange.py ../deployment/test_secure_federation.py did_not_sign and signer
- return certificates.fingerprint(offer["signer"]) == fingerprint and certificates.is_signed(
+ return certificates.is_signed(

refusals deployment/site/key_exchange.py ../deployment/test_secure_federation.py did_not_sign and public
- return json.dumps([_PURPOSE, self._run, site, public]).encode()
+ return json.dumps([_PURPOSE, self._run, site]).encode()

refusals deployment/site/key_exchange.py ../deployment/test_secure_federation.py did_not_sign and plan
- return json.dumps([_PURPOSE, self._run, site, public]).encode()
+ return json.dumps([_PURPOSE, self.run_id, site, public]).encode()

refusals deployment/site/participation.py ../deployment/test_secure_federation.py missing_or_an_extra
- if run.privacy.secure_sums and sorted(plan["sites"]) != sorted([data.name, *data.peers]):
+ if False:

refusals deployment/site/participation.py ../deployment/test_secure_federation.py no_part_without_masks
- if data.peers and not run.privacy.secure_sums:
+ if False:

restarts deployment/site/participation.py ../deployment/test_secure_federation.py never_hides_a_second
- if request.number <= answered.get(request.stage, -1):
+ if False:

restarts deployment/site/participation.py ../deployment/test_secure_federation.py never_hides_a_second
- if self.run.privacy.is_on and not self._identity_file.exists():
+ if self.run.privacy.is_on:

restarts deployment/site/participation.py ../deployment/test_secure_federation.py never_hides_a_second
- return last["body"], last["notes"]
+ return self._work(self._checked(message["request"]), message, last["notes"]["costs"])

restarts deployment/site/participation.py ../deployment/test_secure_federation.py new_key_if_it_is_greeted
- self._site = None
+ pass

wire deployment/declarations.py ../deployment/test_secure_federation.py no_bare_figure and fedavg
- "seconds": not privacy.is_on,
+ "seconds": True,

wire deployment/declarations.py ../deployment/test_secure_federation.py no_bare_figure and fedavg
- "about/rows": not privacy.is_on,
+ "about/rows": True,

accounts methods/private_fedjoint/mechanism.py private_fedjoint/test_guarantee.py independent_accountant
- "gradient": Release(0.61 / STEPS, STEPS),
+ "gradient": Release(0.65 / STEPS, STEPS),

accounts methods/private_fedjoint/mechanism.py private_fedjoint/test_guarantee.py independent_accountant
- "labels": Release(0.02, used_at_site=True),
+ "labels": Release(0.02),

sensitivity methods/private_fedjoint/descent.py private_fedjoint/test_guarantee.py moves_no_release
- residuals = clip((logits + log_prior).softmax(1) - posterior, _RESIDUAL_CLIP)
+ residuals = ((logits + log_prior).softmax(1) - posterior).nan_to_num() / _RESIDUAL_CLIP

sensitivity methods/private_fedjoint/start.py private_fedjoint/test_guarantee.py moves_no_release
- return clip(visit.samples.x.double(), 1)
+ return visit.samples.x.double()

sensitivity methods/private_fedjoint/descent.py private_fedjoint/test_guarantee.py moves_no_release
- return (visit.memory.get(self.name) or visit.memory[PrivateStart.name])["confusion"]
+ return visit.samples.y.bincount(minlength=len(self.task.classes)).double().diag()

sensitivity methods/private_fedjoint/descent.py private_fedjoint/test_guarantee.py moves_no_release
- return Outcome(reply, {"confusion": confusion})
+ return Outcome(reply, {"confusion": counts})

messages stats/gaussian_dp.py private_fedjoint/test_guarantee.py huge_messages
- rows = torch.where(rows.isfinite().all(1, keepdim=True), rows, 0)
+ pass

noise methods/private_fedjoint/mechanism.py private_fedjoint/test_guarantee.py its_share_of_the_noise
- contributors = max(self.sites - 1, 1) if self.split and not RELEASES[name].used_at_site else 1
+ contributors = self.sites if self.split and not RELEASES[name].used_at_site else 1

noise stats/gaussian_dp.py private_fedjoint/test_guarantee.py two_runs_of_one_seed
- bits = np.frombuffer(os.urandom(8 * value.numel()), np.uint64) >> np.uint64(12)
+ bits = np.random.default_rng(0).integers(2**52, size=value.numel())

noise stats/gaussian_dp.py private_fedjoint/test_guarantee.py two_runs_of_one_seed
- return ((value.double() + deviation * noise) / GRID).round() * GRID
+ return value.double() + deviation * noise

refusals deployment/site/participation.py ../deployment/test_private_federation.py more_often_than_the_budget
- if request.number >= self._stages[request.stage].length:
+ if False:

refusals deployment/site/budget.py ../deployment/test_private_federation.py runs_add_up
- total = math.hypot(mu, *(charge.mu for charge in charges))
+ total = mu

refusals deployment/site/participation.py ../deployment/test_private_federation.py weaker_plan
- if data.policy.epsilon is not None and run.privacy.epsilon is None:
+ if False:

restarts deployment/site/budget.py ../deployment/test_private_federation.py charged_once
- if any((charge.attempt, charge.mu) == (attempt, mu) for charge in charges):
+ if self.policy.epsilon is not None and len(charges) == 2:

restarts deployment/site/participation.py ../deployment/test_private_federation.py under_its_old_id
- write_bytes(self._attempt_file, secrets.token_hex(16).encode())
+ write_bytes(self._attempt_file, self.run_id.encode())

wire deployment/declarations.py ../deployment/test_private_federation.py no_exact_figure and plain
- "seconds": not privacy.is_on,
+ "seconds": not privacy.secure_sums,

wire deployment/settings.py ../deployment/test_private_federation.py no_exact_figure and plain
- return self.model_copy(update={"min_rows": 1, **consents})
+ return self.model_copy(update={"min_rows": 1})

folds methods/fedjoint/folds.py ../deployment/test_fold_leak.py no_cell_stays_thin
- if len(by_fold[first]) >= min_rows:
+ if len(by_fold[first]) >= min_rows - 1:

folds deployment/site/participation.py ../deployment/test_protocol.py a_policy_refuses
- if rows is not None and rows < least:
+ if False:
"""
BREAKS = parse(TABLE)

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], BREAKS))
