"""Checks of what is paid for already: which reservations and commitments the elastic pools can use."""

from collections.abc import Iterator, Sequence

from fleet.catalog import cover
from fleet.config import Config
from fleet.config.migs import region_of
from provider import prepaid
from provider.compute import Compute, Denied, GceError
from provider.prepaid import Buyer
from provider.reservations import Reservation
from spillway.checks import Finding
from spillway.checks.project import Reading
from spillway.terminal import counted, some

_GRANT = "grant compute.reservations.list and compute.instances.list, which Spillway's IAM role has"
_ASPECTS = {
    "gpus": "GPUs",
    "local_ssds": "local SSDs",
    "min_cpu_platform": "minimum CPU platform",
    "placement": "placement policy",
    "confidential": "confidential computing",
}


def check(gce: Compute, config: Config, readings: Sequence[Reading], now: float) -> Iterator[Finding]:
    elastic = [each for each in readings if each.pool.elastic and each.machine]
    if not (buyers := [Buyer.of(config, each.mig.id, each.lineup, each.vms) for each in elastic]):
        return
    try:
        seen = prepaid.read(gce, config, buyers, now)
    except GceError as error:
        denied, what = (
            isinstance(error, Denied),
            "reservations" + " and commitments" * bool(config.commitments),
        )
        # A role may well go without these permissions, unless commitments are stated.
        optional = denied and not config.commitments
        message = f"{what} are not counted, so every VM has its full price: {error}"
        yield Finding("skipped" if optional else "warning", message, _GRANT if denied else "try again")
        return
    unused = prepaid.unused(seen)
    for each in seen.reservations:
        yield from _reservation(each, unused[each.id], buyers)
    yield from _commitments(config, seen, buyers)


def _reservation(held: Reservation, unused: int, buyers: Sequence[Buyer]) -> Iterator[Finding]:
    room = f"reservation {held.id} has room for {unused} of its {counted(held.size, 'VM')}"
    if users := [each.id for each in buyers if each.can_use(held)]:
        yield Finding("ok", f"{room}, which {some(users)} can use")
        return
    consumers = {each.id: each.lineup.consumer for each in buyers if unused}
    for id_, consumer in consumers.items():
        if consumer and consumer.hardware[:2] == held.hardware[:2]:
            ours, theirs = consumer.hardware._asdict(), held.hardware._asdict()
            gaps = [words for key, words in _ASPECTS.items() if ours[key] != theirs[key]]
            remedy = f"to use it, match its {' and '.join(gaps or ['reservation affinity'])} in the template"
            yield Finding("note", f"{room}, which {id_} cannot use", remedy)


def _commitments(config: Config, seen: prepaid.Reading, buyers: Sequence[Buyer]) -> Iterator[Finding]:
    stated, shares = prepaid.stated(config, seen.at), prepaid.share_out(seen, config, buyers).values()
    left = {key: amount for share in shares for key, amount in share.committed.items()}
    for each in config.commitments:
        name, (cores, memory) = f"{each.family} in {each.region}", cover.keys(each.region, each.family)
        if not prepaid.is_in_force(each, seen.at):
            yield Finding(
                "note", f"a commitment for {name} ended on {each.ends}", "remove it, or renew `ends`"
            )
        elif cores in left:
            amounts = (f"{left[key]:g} of {stated[key]:g}" for key in (cores, memory))
            text = "the project's other VMs and reservations leave {} vCPUs and {} GiB".format(*amounts)
            yield Finding("ok", f"of the commitment for {name}, {text}")
        else:
            regions = {region_of(buyer.id.partition("/")[0]) for buyer in buyers}
            remedy = f"check its {'family' if each.region in regions else 'region'}, or add such a pool"
            yield Finding("warning", f"no elastic pool can use the commitment for {name}", remedy)
