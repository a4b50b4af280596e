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

folds deployment/site/local_data.py ../deployment/test_fold_leak.py attack
- return with_thin_folds_merged(samples, min_rows)
+ return samples
"""
BREAKS = parse(TABLE)

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], BREAKS))
