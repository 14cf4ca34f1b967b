"""The XDSL format of GeNIe and SMILE: its `cpt` and `deterministic` nodes."""

import math
from pathlib import Path

import numpy as np

from cfbounds.errors import ModelError
from cfbounds.formats.files import naming
from cfbounds.formats.markup import Element, read_xml
from cfbounds.formats.networks import Network, unsupported
from cfbounds.knowledge.knowledge import Knowledge
from cfbounds.knowledge.states import locator


def read(path: Path) -> Knowledge:
    """Read an XDSL file."""
    content = read_xml(path, "smile", "XDSL")
    nodes = content.one("nodes", "The file").children
    network = Network()
    for node in nodes:
        with naming(f"Line {node.line}"):
            name = node.attributes.get("id", "")
            if node.tag not in ("cpt", "deterministic"):
                raise unsupported(name, node.tag)
            if "dynamic" in node.attributes:
                raise unsupported(name, "dynamic")
            states = [state.attributes.get("id", "") for state in node.all("state")]
            network.add_variable(name, states, node.line)
    for node, name in zip(nodes, network.states, strict=True):
        with naming(f"Line {node.line}"):
            parents = [parent for listed in node.all("parents") for parent in listed.text.split()]
            if len(parents) > 1 and _is_from_agrum(content):
                raise ModelError(
                    f"The table of {name} is ambiguous: pyAgrum, which wrote this file, orders "
                    "the rows of XDSL differently from GeNIe. Save the network as BIF."
                )
            if node.tag == "cpt":
                network.add_table(name, parents, node.one("probabilities", name).text.split())
            else:
                network.add_table(name, parents, _certain(node, name, parents, network))
    return network.knowledge()


def _is_from_agrum(content: Element) -> bool:
    writers = [genie for part in content.all("extensions") for genie in part.all("genie")]
    return any(genie.attributes.get("app", "").startswith("aGrUM") for genie in writers)


def _certain(node: Element, name: str, parents: list[str], network: Network) -> np.ndarray:
    """Return the table of a deterministic node."""
    *axes, size = network.shape(name, parents)
    results = node.one("resultingstates", name).text.split()
    if len(results) != math.prod(axes):
        raise ModelError(
            f"{name} has {len(results)} resulting states, and needs {math.prod(axes)}."
        )
    positions = list(map(locator(name, network.states[name]), results))
    return np.equal.outer(positions, np.arange(size))
