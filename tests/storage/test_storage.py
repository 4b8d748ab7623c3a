"""Whatever happens to a save, loading gives the old state, the new state or a clear error."""

import errno
import functools
import json
import multiprocessing
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from sigmamem_jax import Revalidator, SigmaMem
from sigmamem_jax.errors import InputError
from sigmamem_jax.online import saving
from sigmamem_jax.simulation import World, simulate
from sigmamem_jax.storage import arrays, formats, snapshots
from tests import worlds
from tests.briefing.test_revalidator import contents as of_facts
from tests.briefing.test_revalidator import filled
from tests.marks import slow
from tests.paths import FIXTURES
from tests.worlds import PEERS, answers_of, labels_of

KILLS = int(os.environ.get("SIGMAMEM_KILLS", "6"))
RECORDS = worlds.records(*worlds.specialists(140))


def play(memory, records):
    """Route and vote, and give each event's labels three events later."""
    made, waiting = [], memory.pending
    for record in records:
        route = memory.route(record["task"])
        made += [route, memory.vote(record["task"], answers_of(record), join=route.id)]
        waiting.append(route.id)
        if len(waiting) > 3:
            id = waiting.pop(0)
            memory.feedback(id, labels_of(RECORDS[int(id.split("-")[0])]))
    return made


def contents(memory):
    return saving.snapshot(memory._state)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """An old state and a new one."""
    memory, folder = SigmaMem(PEERS), tmp_path_factory.mktemp("stores")
    for name, records in (("old", RECORDS[:40]), ("new", RECORDS[40:50])):
        play(memory, records)
        memory.save(folder / name)
    return folder / "old", folder / "new"


@pytest.fixture
def store(stores, tmp_path):
    return shutil.copytree(stores[0], tmp_path / "store")


@pytest.mark.parametrize("cut", [0, 77, *slow(1, 64)])
def test_a_restart_changes_no_decision(cut, tmp_path):
    memory = SigmaMem(PEERS, seed=5)
    before = play(memory, RECORDS[:cut])
    memory.save(tmp_path)
    after = play(SigmaMem.load(tmp_path), RECORDS[cut:])
    assert before + after == play(SigmaMem(PEERS, seed=5), RECORDS)


@pytest.mark.parametrize("label", [True, False])
def test_one_label_is_enough(label, tmp_path):
    memory = SigmaMem(PEERS, feedback="full")
    memory.record("task", {"b": label})
    memory.save(tmp_path)
    assert (SigmaMem.load(tmp_path).route("task").peer == "b") == label


def test_a_store_holds_its_head(tmp_path):
    memory = SigmaMem(PEERS, feedback="full", head=worlds.one_hot_head())
    for domain in [0, 1, 2, 3] * 5:
        memory.record(np.eye(4)[domain], {peer: peer == PEERS[domain] for peer in PEERS})
    memory.save(tmp_path)
    assert [made.peer for made in SigmaMem.load(tmp_path).route_many(np.eye(4))] == PEERS


def test_another_encoder_is_an_error_that_names_both(store):
    with pytest.raises(InputError, match=r"hashed.*tiny-qwen3"):
        SigmaMem.load(store, encoder=str(FIXTURES / "tiny-qwen3"))


def test_a_save_leaves_other_files_alone_and_refuses_a_foreign_manifest(store, tmp_path):
    ours = snapshots.current(store, formats.MEMORY)
    notes = [store / "notes.txt", ours / "notes.txt", tmp_path / snapshots.MANIFEST]
    for note in notes:
        note.write_text("mine")
    memory = SigmaMem.load(store)
    memory.save(store)
    with pytest.raises(InputError, match="not ours"):
        memory.save(tmp_path)
    assert [note.read_text() for note in notes] == ["mine"] * 3


def test_a_stale_writer_is_refused(store):
    stale = SigmaMem.load(store)
    with SigmaMem.open(store) as memory:
        memory.route("task")
    with pytest.raises(InputError, match="another writer"):
        stale.save(store)
    assert SigmaMem.load(store).events == 41
    stale.save(store, overwrite=True)
    assert SigmaMem.load(store).events == 40


def test_a_write_that_fails_keeps_the_old_state(stores, store, monkeypatch):
    new, files = SigmaMem.load(stores[1]), sorted(store.rglob("*"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def cramped(write, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(InputError, match="saved before is intact"):
        cramped(new.save, store)  # which fails within the JSON
    with monkeypatch.context() as patch, pytest.raises(InputError, match="saved before is intact"):
        patch.setattr(arrays, "write", functools.partial(cramped, arrays.write))
        new.save(store)

    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="Input/output error"):
        new.save(store)
    assert sorted(store.rglob("*")) == files
    assert SigmaMem.load(store).events == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["init out a b", *slow("simulate --events 64 --rules paper_route --out out")]
)
def test_a_write_that_fails_prints_one_message(line, tmp_path):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (int(2e4), -1))\n"
    code = code.replace("2e4", "1500") if "init" in line else code
    code += "from sigmamem_jax.cli.app import main; main()"
    quiet = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    arguments = [sys.executable, "-Bc", code, *line.split()]  # or it would truncate a .pyc
    done = subprocess.run(arguments, cwd=tmp_path, env=quiet, capture_output=True, text=True)
    assert done.returncode == 2 and "File too large" in done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr


def test_a_save_that_does_not_read_back_deletes_nothing(store, monkeypatch):
    memory, write = SigmaMem.load(store), arrays.write
    memory.route("task")
    monkeypatch.setattr(arrays, "write", lambda p, a: write(p, {k: np.zeros_like(a[k]) for k in a}))
    with pytest.raises(InputError, match="does not read back"):
        memory.save(store)
    assert SigmaMem.load(store).events == 40


@pytest.mark.parametrize("name", ["Project [2026]", "a*b**?#c|d%41 {e}\\f:g", "模型 é", "\udcff\n"])
def test_any_legal_path_works(name, stores, tmp_path):
    for source in stores:
        SigmaMem.load(source).save(tmp_path / name / "store", overwrite=True)
    assert SigmaMem.load(tmp_path / name / "store").events == 50
    runs = [
        simulate(World(peers=4, events=64), rules="beta", out=tmp_path / name) for _ in range(2)
    ]
    assert [run.resumed_from for run in runs] == [0, 64]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_store_that_the_first_release_saved_under_brackets_opens(tmp_path):
    memory = SigmaMem.load(shutil.copytree(FIXTURES / "memory-v1-brackets", tmp_path / "store"))
    assert memory.standings()["a"].accuracy == 1


def test_a_url_is_refused_by_name(sigmamem, tmp_path):
    with pytest.raises(InputError, match="gs:// addresses"):
        SigmaMem(PEERS).save("gs://bucket/store")
    for line in ("init s3://b/x a", "simulate --out s3://b/x", "train head log.jsonl --out s3://b"):
        code, _, err = sigmamem(line)
        assert code == 2 and "s3:// addresses" in err
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]


def test_a_new_object_sets_the_old_store_aside_and_says_how_to_get_it_back(store, sigmamem):
    fresh = SigmaMem(PEERS)
    with pytest.warns(UserWarning, match="not loaded from") as caught:
        fresh.save(store)
    fresh.save(store)
    assert SigmaMem.load(store).events == 0 and len(list(store.glob("replaced-*"))) == 1
    remedy = str(caught[0].message).partition("run: sigmamem ")[2].partition(". To go")[0]
    assert sigmamem(shlex.split(remedy))[0] == 0
    assert SigmaMem.load(store).events == 40


def test_a_briefing_and_a_head_are_set_aside_too(tmp_path):
    old = Revalidator()
    old.add("fact", "text")
    for first, second in ((old, Revalidator()), (worlds.one_hot_head(), worlds.one_hot_head())):
        first.save(folder := tmp_path / type(first).__name__)
        with pytest.warns(UserWarning, match="not loaded from"):
            second.save(folder)
    assert Revalidator.load(*tmp_path.glob("Revalidator/replaced-*")).items == ("fact",)


@pytest.mark.filterwarnings("error::UserWarning")
def test_load_or_create_goes_on_after_a_restart(tmp_path):
    for events in (0, 1):
        memory = SigmaMem.load_or_create(tmp_path / "memory", PEERS, seed=3)
        briefing = Revalidator.load_or_create(tmp_path / "briefing", 12, drift=0.01)
        assert (memory.events, briefing.steps) == (events, events)
        memory.route("task")
        briefing.step()
        memory.save(tmp_path / "memory")
        briefing.save(tmp_path / "briefing")
    with pytest.warns(UserWarning, match="seed 3, not 4; peers"):
        assert SigmaMem.load_or_create(tmp_path / "memory", ["a"], seed=4).events == 2
    with pytest.warns(UserWarning, match="budget 12.0, not 6"):
        Revalidator.load_or_create(tmp_path / "briefing", 6)


@pytest.mark.parametrize("manifest", [None, "", "{", "stale"])
def test_data_outlives_its_manifest(manifest, stores, store, sigmamem):
    def harm():
        path = store / snapshots.MANIFEST
        stale = (stores[1] / snapshots.MANIFEST).read_text()
        path.unlink() if manifest is None else path.write_text(manifest.replace("stale", stale))

    harm()
    code, _, err = sigmamem("learn store log.jsonl")
    assert code == 2 and "Run: sigmamem recover store" in err
    with pytest.raises(InputError, match="still there"):
        SigmaMem.load_or_create(store, PEERS)
    assert sigmamem("recover store")[0] == 0 and SigmaMem.load(store).events == 40
    harm()
    with pytest.warns(UserWarning, match="not loaded from"):
        SigmaMem(PEERS).save(store, overwrite=True)
    assert SigmaMem.load(store).events == 0
    assert sigmamem(["recover", "store", "--from", str(*store.glob("replaced-*"))])[0] == 0
    assert SigmaMem.load(store).events == 40


@pytest.mark.parametrize("name", ["memory", "briefing", "head", "steering"])
def test_each_format_is_recovered_as_itself(name, sigmamem, tmp_path):
    manifest = shutil.copytree(FIXTURES / f"{name}-v1", tmp_path / "store") / snapshots.MANIFEST
    whole = json.loads(manifest.read_text())
    manifest.unlink()
    assert sigmamem("recover store")[0] == 0
    # The old number is lost. Readers tell an older layout by its content.
    assert json.loads(manifest.read_text()) | {"version": 1} == whole


def test_a_truncated_altered_or_missing_file_is_an_error(store):
    rng = np.random.default_rng(0)
    files = [path for path in store.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) > 5
    for path in files:
        whole = path.read_bytes()
        harmed = [whole[: len(whole) // 2], b"", None]
        # Most of an empty journal is unused space. `test_recovery` alters its entries.
        for place in rng.integers(len(whole), size=0 if path.suffix == ".sqlite" else 20):
            harmed.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        for content in harmed:
            path.unlink() if content is None else path.write_bytes(content)
            with pytest.raises(InputError, match="store"):
                SigmaMem.load(store)
        path.write_bytes(whole)
    assert SigmaMem.load(store).events == 40


def test_a_newer_version_is_refused_by_name_and_not_overwritten(store):
    memory, manifest = SigmaMem.load(store), store / snapshots.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    for call in (SigmaMem.load, memory.save):
        with pytest.raises(InputError, match=r"memory format is version 99.*Upgrade"):
            call(store)


def save_for_ever(kind, sources, target, started):
    states = [kind.load(source) for source in sources]
    started.send(None)
    while True:
        for state in states[::-1]:
            state.save(target, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SigmaMem, Revalidator])
def test_a_kill_during_a_save_leaves_the_old_state_or_the_new(kind, stores, tmp_path):
    def clock_and_contents(folder):
        held = kind.load(folder)
        return (held.events, contents(held)) if kind is SigmaMem else (held.steps, of_facts(held))

    if kind is Revalidator:
        facts = filled()
        stores = tmp_path / "old", tmp_path / "new"
        for folder in stores:
            facts.step(reward=facts.use("i1") is not None)
            facts.save(folder)
    store = shutil.copytree(stores[0], tmp_path / "store")
    expected = dict(map(clock_and_contents, stores))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["orbax.checkpoint", __name__])
    started = time.perf_counter()
    kind.load(store).save(store)
    unfinished = 0
    for delay in np.random.default_rng(0).random(KILLS) * 2 * (time.perf_counter() - started):
        ours, theirs = context.Pipe()
        saver = context.Process(target=save_for_ever, args=(kind, stores, store, theirs))
        saver.start()
        assert ours.poll(120)
        time.sleep(delay)
        saver.kill()
        saver.join()
        unfinished += len(list(store.glob("sigmamem-*"))) > 1
        clock, found = clock_and_contents(store)
        np.testing.assert_equal(found, expected[clock])
    assert unfinished, "no kill fell within a save"
    kind.load(store).save(store)
    assert len(list(store.glob("sigmamem-*"))) == len(list(store.glob("journal-*"))) == 1


@pytest.mark.slow
def test_a_store_opens_on_another_number_of_devices(store):
    code = (
        "import jax, sys; from sigmamem_jax import SigmaMem; m = SigmaMem.load(sys.argv[1]);"
        "print(jax.device_count(), m.route('task').confidence); m.save(sys.argv[1])"
    )
    expected, three = SigmaMem.load(store).route("task"), os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output([sys.executable, "-c", code, store], env=three).split()
    assert list(map(float, printed)) == [3, pytest.approx(expected.confidence)]
    assert SigmaMem.load(store).pending[-1] == expected.id


def test_version_1_still_opens(tmp_path):
    memory = SigmaMem.load(shutil.copytree(FIXTURES / "memory-v1", tmp_path / "store"))
    assert memory.pending == ["38-610840a6", "39-9ef8986c"]
    assert (memory.settings.budget, memory.standings()["b"].lineage) == (3, "x")
    standings = [one.accuracy for one in memory.standings().values()]
    assert standings == pytest.approx([0.421449, 0.552551, 0.526371, 0.552416], abs=1e-5)
    memory.feedback("38-610840a6", {"a": True})
    made = memory.route(np.eye(4)[0])
    assert (made.id, made.peer) == ("40-4fc19cad", "b")
    found = [made.estimates[peer].probability for peer in PEERS]
    # The first release's figures. Exploring has since been given other priors.
    assert found == pytest.approx([0.44004, 0.54334, 0.51820, 0.53670], abs=0.01)
    # Its prices too. They differ a little because the open event is paid after the migration.
    charges = [made.estimates[peer].charge for peer in PEERS]
    assert charges == pytest.approx([0, 0.04069, 0.08137, 0.12206], rel=0.03)


@pytest.mark.parametrize(
    ("name", "id", "peer", "probabilities", "price"),
    [
        ("v2-budget", "74-4fc19cad", "c", [0.15674, 0.34222, 0.43602, 0.28746], 0.11885),
        ("v2-give-up", "74-4fc19cad", "d", [0.35309, 0.39847, 0.41359, 0.72439], 0.03778),
        ("v3", "79-d94080dd", "c", [0.15666, 0.34201, 0.38882, 0.28720], 0.13559),
    ],
)
def test_a_store_decides_as_in_the_release_that_wrote_it(
    name, id, peer, probabilities, price, tmp_path
):
    memory = SigmaMem.load(shutil.copytree(FIXTURES / f"memory-{name}", tmp_path / "store"))
    made = memory.route(np.eye(4)[0])
    assert made.id == id
    found = [made.estimates[peer] for peer in PEERS]
    # That release counted the whole bonus under a budget, where today's rule counts 0.6 of it.
    share = 1 if memory.settings.budget is None else 0.6
    scores = [one.probability + one.bonus / share - one.charge for one in found]
    assert PEERS[np.argmax(scores)] == peer
    assert [one.probability for one in found] == pytest.approx(probabilities, abs=1e-4)
    assert [one.charge for one in found] == pytest.approx(price * np.arange(4), abs=1e-4)
