"""Chooses the address at which the other nodes reach each server."""

import re
from collections.abc import Sequence
from ipaddress import ip_address, ip_network

from broker.errors import Misuse
from broker.hosts.facts import Facts, Interface

# Interfaces that lead only to the machine's own containers and guests.
_VIRTUAL = re.compile(
    r"lo$|br-[0-9a-f]{12}|docker|veth|virbr|cni|flannel|cali|cilium|kube-|nodelocal|tunl|weave|lx[cd]br|podman|vboxnet|vmnet"
)
_PRIVATE = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")))


def is_private(address: str) -> bool:
    return any(ip_address(address) in block for block in _PRIVATE)


def real_interfaces(facts: Facts) -> list[Interface]:
    outward = (card for card in facts.interfaces if not (card.address.ip.is_loopback or card.address.ip.is_link_local))
    return [card for card in outward if not _VIRTUAL.match(card.name)]


def are_one_machine_at_loopback(everyone: Sequence[Facts]) -> bool:
    at_loopback = all(facts.arrival and ip_address(facts.arrival[0]).is_loopback for facts in everyone)
    return at_loopback and len({facts.machine for facts in everyone}) == 1


def held_by(facts: Facts) -> set[str]:
    return {str(card.address.ip) for card in facts.interfaces} | ({facts.arrival[0]} if facts.arrival else set())


def choose_address(label: str, facts: Facts, everyone: Sequence[Facts], before: str | None) -> str:
    """The one that it had `before`, if it still can be; or else one on the others' network, and then a private one."""
    others = [real_interfaces(other) for other in everyone if other.machine != facts.machine]
    arrival = facts.arrival and facts.arrival[0]
    outward = {found[1] for line in facts.all("route") if (found := re.match(r"default .*?\bdev (\S+)", line))}

    def merit(card: Interface) -> tuple[object, ...]:
        ip = card.address.ip
        is_unique = all(ip != theirs.address.ip for cards in others for theirs in cards)
        neighbours = sum(any(theirs.address.ip in card.address.network for theirs in cards) for cards in others)
        usual = (str(ip) == arrival, card.name in outward)
        return is_unique, str(ip) == before, ip.version == 4, neighbours, is_private(str(ip)), *usual

    if cards := real_interfaces(facts):
        return str(max(cards, key=merit).address.ip)
    if arrival and not facts.interfaces and not ip_address(arrival).is_loopback:  # it has no `ip` to ask
        return arrival
    raise Misuse(f"{label} shows no address at which other nodes could reach it. Give it a `private_ip`.")
