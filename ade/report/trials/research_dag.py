"""The research DAG: Plans, and the Plans that they build on."""

from collections.abc import Iterator

import networkx as nx

from ade.memory.history import History
from ade.records import events as ev
from ade.records.verdicts import BASELINE


def research_dag(history: History) -> "nx.DiGraph[str]":
    """An edge is `compared` if its source gives the Plan its comparator."""
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_node(BASELINE)
    for admitted in history.store.all(ev.PlanAdmitted):
        for place, source in enumerate(admitted.plan.sources or (BASELINE,)):
            dag.add_edge(source, admitted.key, compared=place == 0)
    return dag


def outline(history: History) -> Iterator[tuple[int, ev.PlanAdmitted]]:
    """Each Plan with its depth, under the source that it is compared with."""
    dag = research_dag(history)
    tree = nx.subgraph_view(dag, filter_edge=lambda source, plan: dag[source][plan]["compared"])
    depths = nx.single_source_shortest_path_length(tree, BASELINE)
    for plan in nx.dfs_preorder_nodes(tree, BASELINE):
        if plan != BASELINE:
            yield depths[plan] - 1, history.store.need(ev.PlanAdmitted, plan)
