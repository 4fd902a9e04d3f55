import shutil

import pytest
from searching import catch_up, names, store, torrent

from storage.search import indexer as indexer_module
from storage.search.editions import editions
from storage.search.finder import Finder
from storage.search.indexer import Indexer, turn
from storage.search.request import Search
from storage.torrents import curator as curator_module
from storage.torrents.curator import Curator
from storage.torrents.rules import Rules
from storage.torrents.sightings import rows_for


@pytest.fixture
def curator(tmp_path):
    with Curator(tmp_path, Rules()) as curator:
        curator.add([torrent("apple pie", popularity=1), torrent("apple tart", popularity=9), torrent("plum jam")])
        yield curator


def warm(curator, popularity):
    pie = torrent("apple pie", popularity=popularity)
    rows = rows_for([pie.infohash])
    rows["heat"], rows["first_seen"] = pie.heat, pie.first_seen
    curator.note(rows)


def test_it_follows_new_torrents_popularity_and_the_filter(curator):
    finder = catch_up(curator)
    assert names(finder, "apple") == ["apple tart", "apple pie"]
    curator.add([torrent("apple cake")])
    warm(curator, 99)
    curator.rules = Rules(["tart"])
    list(curator.enforce())
    assert (names(finder, "apple"), finder.pending) == (["apple pie"], 1)
    curator.add([torrent("apple bun", popularity=50)])
    catch_up(curator)
    finder.refresh()
    assert (names(finder, "apple"), finder.pending) == (["apple pie", "apple bun", "apple cake"], 0)
    assert [finder.search(Search(query)).total for query in ("apple", "tart", "")] == [3, 0, 4]


def test_a_crash_between_a_commit_and_its_record_doubles_nothing(curator):
    catch_up(curator)
    ((edition, before),) = editions(curator).items()
    curator.add([torrent("apple cake")])
    warm(curator, 99)
    catch_up(curator)
    before.write(edition)
    assert names(catch_up(curator), "apple", sort="popularity") == ["apple pie", "apple tart", "apple cake"]


@pytest.mark.parametrize("cause", ["deleted", "outdated", "changes forgotten"])
def test_the_old_index_answers_until_a_new_one_is_whole(curator, monkeypatch, cause):
    finder, indexer, folder = catch_up(curator), Indexer(curator), curator.path.with_name("search")
    (old,) = editions(curator)
    if cause == "deleted":
        indexer.step()
        shutil.rmtree(folder)
    elif cause == "outdated":
        monkeypatch.setattr(indexer_module, "VERSION", "newer")
    else:
        monkeypatch.setattr(curator_module, "KEPT_CHANGES", 1)
        for popularity in (2, 4):
            warm(curator, popularity)
    curator.add([torrent("plum cake")])
    monkeypatch.setattr(indexer_module, "NEW_SECONDS", -1)  # one torrent a commit
    steps = 0
    while indexer.step():
        finder.refresh()
        steps += 1
        assert names(finder, "plum") == ["plum jam"]
        assert cause == "deleted" or names(Finder(curator), "plum") == ["plum jam"]
    finder.refresh()
    assert steps >= 4
    assert sorted(names(finder, "plum")) == ["plum cake", "plum jam"]
    assert [path != old for path in folder.iterdir()] == [True]


@pytest.mark.parametrize("pattern", ["progress.json", "meta.json", "*.term", "*.idx", "*.fast"])
def test_a_damaged_index_is_built_again(curator, pattern):
    catch_up(curator)
    for path in curator.path.parent.glob(f"search/*/{pattern}"):
        path.write_bytes(b"ruined")
    assert names(catch_up(curator), "apple") == ["apple tart", "apple pie"]


@pytest.mark.parametrize("from_backup", [False, True])
def test_the_index_of_another_store_is_not_believed(tmp_path, from_backup):
    store(tmp_path, [torrent("first")])
    backup = shutil.copy(tmp_path / "torrents.lmdb", tmp_path / "backup")
    with Curator(tmp_path, Rules()) as curator:
        curator.add([torrent("lost")])
        catch_up(curator)
    curator.path.unlink()
    if from_backup:
        shutil.copy(backup, curator.path)
    with Curator(tmp_path, Rules()) as curator:
        curator.add([torrent("first"), torrent("second")])
        assert names(Finder(curator), "lost") == []
        assert [names(catch_up(curator), word) for word in ("lost", "second")] == [[], ["second"]]


def test_one_process_indexes_at_a_time(tmp_path):
    with turn(tmp_path) as first, turn(tmp_path) as second:
        assert (first, second) == (True, False)
    with turn(tmp_path) as later:
        assert later
