"""Which addresses an agent may have ADE connect to: those of the public internet, and no others."""

import asyncio
import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from httpx2 import URL

from ade.records.research.integrity import Category
from ade.research.discovery.found import DiscoveryFailed

PORTS = (None, 80, 443)
GLOBAL_UNICAST = ip_network("2000::/3")
NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these in some or all versions of Python. The first is Azure's host agent.
NOT_PUBLIC = tuple(
    map(ip_network, ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20"))
)
ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)\.?$", re.IGNORECASE)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if isinstance(address, IPv6Address) and (address not in GLOBAL_UNICAST or address.scope_id):
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in NOT_PUBLIC)


async def public_address(url: URL) -> str:
    """Looks the host up once. The caller connects to the result, since a second lookup could give another."""
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo or url.port not in PORTS:
        raise DiscoveryFailed("forbidden", "Only http:// and https:// are read, on port 80 or 443, with no user name.")
    addresses = await _addresses(url.raw_host.decode("ascii"))
    if not addresses or not all(map(is_public, addresses)):
        raise DiscoveryFailed(
            "forbidden",
            "That leads to an address that is not on the public internet. Only public pages can be read.",
            category=Category.OUT_OF_BOUNDS,
        )
    return str(min(addresses, key=lambda each: each.version))


async def _addresses(host: str) -> list[IPv4Address | IPv6Address]:
    try:
        return [ip_address(host)]
    except ValueError:
        # Resolvers disagree on what 2130706433, 0x7f.1 and 127.1 mean, and no site is named so.
        if ENDS_IN_NUMBER.search(host):
            return []
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise DiscoveryFailed("not_found", "The host's name was not found. Check the address.") from error
    return [ip_address(each[4][0]) for each in found]
