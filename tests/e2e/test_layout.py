# SPDX-License-Identifier: GPL-2.0-or-later
"""A change touches only its own sandboxes' elements, and must leave the sets as a fresh start makes them."""

import random
import re

import pytest

PLACES = ["192.0.2.100", "192.0.2.101", "192.0.2.102", "2001:db8:7::1", "2001:db8:7::2", "192.0.2.112/29",
          "2001:db8:8::/64"]


def governed(lab):
    """Without egwd's own `subnet_links`, whose ids each run deals afresh."""
    found = {}
    for table, body in re.findall(r"^table inet (\S+) {(.*?)^}", lab.ruleset(), re.M | re.S):
        for name, text in re.findall(r"^\tset (\S+) {(.*?)^\t}", body, re.M | re.S):
            if re.match("sources|addresses|subnets|quarantined", name) or (
                    name == "subnet_links" and table != "egwd"):
                found[table, name] = sorted(re.split(r",\s+", text.partition("= {")[2].strip(" \n}")))
    return found


def deal(lab, chance):
    """Addresses pass between sandboxes and their node, and the link may become shared."""
    owners = {}
    for place in PLACES:
        owner = chance.choice(["a", "b", "c", None] + ([] if "/" in place else ["box1"]))
        owners.setdefault(owner, []).append(place)
    sandboxes = {name: {"node": "box1", "addresses": owners[name], "policy": "agent-1.yaml"}
                 if name in owners else None for name in "abc"}
    lab.configure(sandboxes=sandboxes, nodes={"box1": {
        "shared": chance.random() < 0.5, "addresses": [*lab.node.address.values(), *owners.get("box1", [])]}})


@pytest.mark.parametrize("seed", range(3))
def test_changes_leave_what_a_start_would(lab, agent, seed):
    chance = random.Random(seed)
    guest = "guest", "--node", "box1", "--policy", lab.dir / "agent-1.yaml", "--address"
    for _ in range(3):
        for _ in range(3):
            deal(lab, chance)
            lab.egwd("reload")
        lab.egwd("attach", *guest, "192.0.2.120")
        lab.egwd("quarantine", "guest")
        lab.egwd("attach", "--replace", *guest, chance.choice(["192.0.2.121", "2001:db8:9::/64"]))
        changed = governed(lab)
        assert "guest" in str(changed) and "192.0.2.120" not in str(changed)
        assert not lab.events("rules_restored")
        lab.daemon.restart()
        assert governed(lab) == changed
        lab.egwd("release", "guest")
        lab.egwd("detach", "guest")
        assert "guest" not in str(governed(lab))
