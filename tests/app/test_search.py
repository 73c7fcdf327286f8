"""Searching jobs, on both databases."""

from rowwise_tasks.store import jobs
from tests.servers import on_both_databases

pytestmark = on_both_databases


def add(api, service, named):
    spec = api.validate()["spec"]
    shared = {"spec": spec, "warnings": [], "accelerator": "cpu", "optimizer_iterations": {}}
    with service.database.write() as session:
        return [jobs.create(session, [], name=x, tags=tags, **shared).id for x, tags in named]


def names(api, **query):
    return [job["name"] for job in api.client.jobs(**query)]


def test_the_best_match_comes_first_on_any_size_of_page(api, service):
    ids = add(api, service, [*((f"exp {n}", []) for n in range(200)), ("my exp 66 again", [])])
    for limit in (1, 2, 100):
        assert names(api, search="EXP 66", limit=limit) == ["exp 66", "my exp 66 again", "exp 166"]
    for part in (ids[5], ids[5][-6:], ids[5][-8:].upper()):
        assert names(api, search=part) == ["exp 5"]
    assert len(names(api, search=" ")) == 201


def test_a_search_looks_in_the_tags_and_not_in_their_json(api, service):
    add(api, service, [("a", ["_baseline", "team=ads"]), ("b", ["Été"]), ("100%", []), ("Ünï", [])])
    for search, found in {
        "_baseline": ["a"],
        "=ads a": ["a"],
        "éTÉ": ["b"],
        "üNÏ": ["Ünï"],
        "%": ["100%"],
        **{junk: [] for junk in ('"', "[", ",", "u00c9", "\\", "/", "t_am")},
    }.items():
        assert names(api, search=search) == found, search
    assert [names(api, tag=tag) for tag in ("Été", "été", "team")] == [["b"], [], []]
