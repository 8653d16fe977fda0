"""Each threshold and each search of `limits/identity/`, with the traffic that needs it."""

import json
import re
import uuid

import pytest

from tests.support.provider import Say
from tests.support.world import World, agent
from turnstop.limits.identity.quotations import Quotable, RecentReplies, Source
from turnstop.limits.request import ExplicitIds
from turnstop.limits.settle import expect_retry
from turnstop.limits.state.repository import Repository

SESSION = {"x-claude-code-session-id": "one"}
LS = Say(calls=[("ls", {})])


def sentence():
    return f"The order {uuid.uuid4()} has been looked up, and it is on its way."


def lone(prompt, **options):
    return agent(tools=False, prompt=prompt, **options)


def with_other_ids(worker):
    text = re.sub(r"call_[0-9a-f]{24}", lambda found: "x" + found[0][-8:], json.dumps(worker.history))
    worker.history = json.loads(text)
    return worker


@pytest.fixture
def reads(monkeypatch):
    """The keys that the rules have asked the index for."""
    keys, links = set(), Repository.links
    monkeypatch.setattr(Repository, "links", lambda repo, *key: keys.add(key) or links(repo, *key))
    return keys


@pytest.mark.parametrize(("seconds", "joins"), [(30, True), (61, False)])
def test_a_call_may_take_a_minute_to_start_its_sub_agent_however_short_the_gap(seconds, joins):
    world = World(prompt_gap=1)
    parent = world.turn(agent(headers=SESSION), LS)
    world.now += seconds
    assert (world.ask(agent(headers=SESSION, prompt="Look.")).run == parent.run) == joins


@pytest.mark.parametrize(("seconds", "joins"), [(3000, True), (3700, False)])
def test_with_no_gap_a_reply_can_be_quoted_for_an_hour(seconds, joins):
    world = World(prompt_gap="off", max_duration="off")
    first = world.turn(lone("Write."), Say(sentence()))
    world.now += seconds
    assert (world.ask(lone(f"Mend: {first.text}")).run == first.run) == joins


@pytest.mark.parametrize(("seconds", "joins"), [(500, True), (700, False)])
def test_an_edited_reply_is_followed_for_ten_minutes(seconds, joins):
    world, worker = World(max_duration="off"), lone("Fix it.").say("<result>none</result>")
    first = world.turn(worker, Say("<think>Hm.</think> ls"))
    worker.history[-1]["content"] = "ls"
    world.now += seconds
    assert (world.ask(worker.say("<result>ok</result>")).run == first.run) == joins


@pytest.mark.parametrize("seconds", [1, 120], ids=["in order", "past one that was abandoned"])
def test_twins_go_on_in_the_order_of_the_last_minute(seconds):
    world, twins = World(), [agent("gemini"), agent("gemini")]
    runs = [world.turn(twins[0], LS).run]
    world.now += seconds
    runs.append(world.turn(twins[1], LS).run)
    assert world.ask(twins[0]).run == runs[seconds > 60]


def test_twins_at_different_depths_of_one_loop_keep_their_runs():
    world, early, late = World(), lone("Fix it."), lone("Fix it.")

    def step(worker):
        turn = world.turn(worker, Say("```ls```"))
        worker.say("<result>ok</result>")
        return turn.run

    early_run, late_run = {step(early) for _ in range(3)}, {step(late) for _ in range(2)}
    assert ({step(late)}, {step(early)}) == (late_run, early_run)


def test_twins_with_trimmed_histories_are_told_apart_by_their_results():
    world, twins = World(), [agent(result=lambda number, name=name: name) for name in "ab"]
    runs = [[world.turn(twin, Say(calls=[("ls", {"page": page})])).run for page in range(3)][-1] for twin in twins]
    for twin in twins:
        del twin.history[1:-4]
    assert [world.ask(with_other_ids(twin)).run for twin in twins[::-1]] == runs[::-1]


def test_a_history_that_is_not_followed_by_its_id_is_by_its_call():
    """With its first prompt, and without it."""
    for kept in (lambda history: [history[0], *history[-2:]], lambda history: history[-2:]):
        world, worker = World(), agent()
        run = [world.turn(worker, Say(calls=[("ls", {"page": page})])).run for page in range(2)][-1]
        worker.history = kept(worker.history)
        assert world.ask(with_other_ids(worker)).run == run


def test_a_search_among_twins_reads_a_bounded_number_of_pages(reads):
    world = World()
    for _ in range(1300):
        world.turn(lone("Hello"), Say("Hello! How can I help you with your order?"))
    reads.clear()
    world.ask(lone("Hi").say("Hello! How can I help you with your order?", "assistant").say("Where is it?"))
    assert 60 < len(reads) <= 70


def test_pages_that_are_used_up_are_not_read_again(reads):
    world = World()
    twins = [agent("gemini") for _ in range(160)]
    for twin in twins:
        world.turn(twin, LS)
    for twin in twins[:0:-1]:
        world.turn(twin, Say(sentence()))
    reads.clear()
    world.ask(twins[0])
    assert len(reads) <= 8


def test_a_request_full_of_values_is_looked_up_by_a_few(reads):
    worker = lone("Go.").say(" ".join(uuid.uuid4().hex[:14] for _ in range(250)), "assistant").say("On.")
    World().ask(worker)
    assert 2 < len(reads) <= 70


def test_a_reply_full_of_values_is_indexed_by_a_few(reads):
    world = World()
    turn = world.ask(agent())
    world.answer(turn, Say(calls=[("ls", {"page": page}) for page in range(14)]))
    assert len([key for kind, key in reads if kind == "value"]) <= 8


@pytest.mark.parametrize(("place", "joins"), [(0, True), (5, False), (10, True)])
def test_a_value_is_sought_only_near_the_ends_of_a_history(place, joins):
    world, worker = World(), agent(prompt="Other.", headers={"user-agent": "another"})
    first = world.turn(agent(), LS)
    for number in range(6):
        worker.say(f"Step {number}.", "assistant").say("On.")
    worker.history[place]["state"] = first.calls[0][0]
    assert (world.ask(worker).run == first.run) == joins


@pytest.mark.parametrize(("items", "joins"), [(8, True), (9, False)])
def test_a_value_is_sought_in_the_last_eight_items_of_a_reply(items, joins):
    world, worker = World(), agent(prompt="Other.", headers={"user-agent": "another"}).say("A.").say("B.")
    first = world.turn(agent(), LS)
    worker.say(f"I made {first.calls[0][0]}", "assistant")
    for number in range(items - 1):
        worker.say(f"Step {number}.", "assistant")
    assert (world.ask(worker.say("On.")).run == first.run) == joins


@pytest.mark.parametrize(("length", "joins"), [(39, False), (40, True)])
def test_a_quotation_has_forty_characters(length, joins):
    world = World()
    first = world.turn(lone("Write."), Say("Inspectors photographed every bridge twice"[:length]))
    assert (world.ask(lone(f"Mend: {first.text}")).run == first.run) == joins


@pytest.mark.parametrize(("place", "joins"), [(5, True), (6, False)])
def test_only_the_first_six_arguments_can_be_quoted(place, joins):
    world, briefs = World(), [sentence() for _ in range(7)]
    first = world.turn(agent(), Say(calls=[("delegate", {"briefs": briefs})]))
    assert (world.ask(agent(prompt=f"Task: {briefs[place]}")).run == first.run) == joins


@pytest.mark.parametrize("filler", [["word " * 2000], ["a"] * 70], ids=["bytes", "messages"])
def test_a_quotation_is_not_sought_in_the_middle_of_a_long_request(filler):
    world, reader = World(), lone("Read.")
    first = world.turn(lone("Write."), Say(sentence()))
    for text in (*filler, first.text, *filler):
        reader.say(text)
    assert world.ask(reader).run != first.run


def test_the_memory_of_replies_is_bounded():
    recent = RecentReplies()
    for number in range(9000):
        recent.add(
            "me", Source("run", str(number), "", 0, True), Quotable([[b"reply", b"%d" % number], [b"canned"]]), 60
        )
    assert [len(recent.quoted("me", text, 0)) for text in (b"reply 0", b"reply 8999")] == [0, 1]
    assert len(recent.quoted("me", b"canned", 0)[0]) <= 128


def test_a_text_is_probed_for_a_bounded_number_of_quotations():
    recent = RecentReplies()
    for text in (b"first", b"again"):
        recent.add("me", Source("run", "one", "", 0, True), Quotable([[text]]), 60)
    assert [len(recent.quoted("me", b"first " + b"again " * times, 0)) for times in (10, 3000)] == [2, 1]


def test_an_operators_stop_does_not_refuse_a_fresh_start():
    world = World()
    first = world.turn(agent(), LS)
    world.stop(first.run)
    again = world.ask(agent())
    assert (again.ok, again.run == first.run) == (True, False)


@pytest.mark.parametrize(("seconds", "restarts"), [(3000, False), (3700, True)])
def test_a_sample_that_finished_well_shows_a_batch_for_an_hour(seconds, restarts):
    world, worker = World(max_turns=1), agent()
    world.turn(agent(), Say("Done."))
    world.now += seconds
    assert [world.turn(worker, LS).ok for _ in range(2)] == [True, False]
    assert world.ask(agent()).ok != restarts


def test_an_opening_remembers_a_bounded_number_of_runs(monkeypatch):
    world, read, run = World(), set(), Repository.run
    for _ in range(30):
        world.turn(agent(), Say("Done."))
    monkeypatch.setattr(Repository, "run", lambda repo, name: read.add(name) or run(repo, name))
    world.ask(agent())
    assert len(read) <= 12


def test_unlinked_requests_are_reported_only_if_ten_come_within_ten_minutes():
    world = World()
    for _ in range(12):
        forgetful = agent(prompt=sentence())
        forgetful._run("", [("1", "ls", json.dumps({"page": sentence()}))])
        world.turn(forgetful, Say("Done."))
        world.now += 100
    assert "UnlinkedEvent" not in [type(event).__name__ for event in world.events]


@pytest.mark.parametrize(("others", "counts"), [(5, False), (40, True)])
def test_a_caller_remembers_a_bounded_number_of_fixed_histories(others, counts):
    world = World()
    for number in (0, *range(1, others), 0):
        turn = world.turn(lone("Classify.").say(f"Label {number}", "assistant").say(sentence()), Say("OK"))
    assert turn.unlinked == counts


def test_a_bounded_number_of_equal_requests_await_their_retries():
    world = World()
    for number in range(300):
        world.apply(expect_retry, "one", f"c-{number}")
    assert len(world.apply(Repository.links, "retry", "one")) == 256


def test_a_run_waits_for_a_bounded_number_of_sub_agents():
    world = World(max_turns="off")
    world.turn(agent(headers=SESSION), Say(calls=[("task", {})]))
    world.turn(agent(headers=SESSION | {"x-claude-code-agent-id": "lost"}), LS)
    children = [agent(headers=SESSION | {"x-claude-code-agent-id": str(number)}) for number in range(300)]
    run = [world.turn(child, LS).run for child in children][-1]
    assert len(world.apply(Repository.run, run).sub_agents) == 256


def test_a_conversation_remembers_a_bounded_number_of_runs_that_it_quoted():
    world, reader = World(), agent()
    world.turn(reader, Say("Ready."))
    for number in range(20):
        turn = world.turn(reader.say(world.turn(lone(f"Ticket {number}"), Say(sentence())).text), Say(sentence()))
    assert len(world.apply(Repository.conversation, turn.decision.turn.conversation).quoted_runs) == 16


def test_a_run_does_not_wait_for_a_forced_call_that_one_of_its_tools_made():
    world, parent, brief = World(), agent(), sentence()
    run = world.turn(parent, Say(calls=[("extract", {"text": brief})])).run
    assert world.turn(agent(prompt=brief, tool_choice="required"), LS).run == run
    world.turn(parent, Say("Done."))
    assert world.apply(Repository.run, run).closed


def test_a_turn_keeps_a_bounded_part_of_its_request():
    assert len(World().ask(lone("word " * 200_000)).decision.trace.sample) < 300_000


def test_a_newest_call_that_the_client_rewrote_is_passed_over():
    world, worker = World(), agent("gemini", result=str)
    run = [world.turn(worker, Say(calls=[("ls", {"page": page})])).run for page in range(3)][-1]
    worker.history[-2]["parts"][0]["functionCall"]["args"] = {}
    assert world.ask(worker).run == run


@pytest.mark.parametrize(
    ("call_id", "key", "joins"),
    [("call_7Hq2xLm9Pz4R", "a", True), ("call_7Hq2xLm9Pz4R", "b", False), ("call_the_same_for_all_1", "a", False)],
)
def test_a_calls_id_links_another_history_only_if_it_is_random_and_the_key_is_the_same(call_id, key, joins):
    world, other = World(), agent(prompt="A summary.", headers={"x-api-key": key})
    first = world.turn(agent(headers={"x-api-key": "a"}), LS, call_id)
    other._run("", [(call_id, "ls", "{}")])
    assert (world.ask(other).run == first.run) == joins


@pytest.mark.parametrize(("sentences", "joins"), [(1, False), (5, True)])
def test_only_a_short_reply_may_be_a_greeting(sentences, joins):
    world, chat = World(), lone("Hello")
    first = world.turn(chat, Say(" ".join(sentence() for _ in range(sentences))))
    chat.headers = {"x-api-key": "renewed"}
    assert (world.ask(chat.say("Go on.")).run == first.run) == joins


def test_a_watchdog_with_its_own_instructions_answers_no_call():
    world, worker, watchdog = World(), agent(), lone("")
    first = world.turn(worker, LS).decision.turn
    watchdog.history = [{"role": "system", "content": "You watch."}, *worker.history]
    watched = world.turn(watchdog.say("Is it stuck?"), Say("No.")).decision.turn
    assert (watched.run, watched.conversation == first.conversation) == (first.run, False)


def test_a_side_call_that_opens_a_run_gives_a_stopped_agents_retry_no_budget():
    world, worker, side = World(max_turns=2), agent(), lone("")
    world.turn(worker, LS)
    world.turn(worker, Say(sentence(), capped=True))
    side.history = list(worker.history)
    assert not world.ask(worker.say("Go on.")).ok
    world.now += 5
    assert world.turn(side.say("Name this."), Say("A title")).ok
    assert not world.ask(worker).ok


@pytest.mark.parametrize(("headers", "served"), [({}, True), (SESSION, False)])
def test_an_operators_stop_refuses_a_fork_only_in_a_session_that_is_named(headers, served):
    world, worker = World(), agent(headers=headers)
    world.turn(worker, Say(sentence()))
    world.stop(world.turn(worker.say("One."), LS).run)
    del worker.history[2:]
    assert world.ask(worker.say("Two.")).ok == served


def in_thread(name, **options):
    worker = agent(headers={"x-claude-code-session-id": name}, **options)
    worker.ids = ExplicitIds("night")
    return worker


def test_a_thread_that_copies_anothers_history_leaves_its_run_alone():
    world, main, side = World(), in_thread("main"), in_thread("side")
    run = world.turn(main, LS).run
    side.history = list(main.history)
    assert world.turn(side.say("What is it doing?"), Say("Listing.")).run != run
    assert world.ask(main).run == run


@pytest.mark.parametrize(("seconds", "served"), [(5, False), (61, True)])
def test_a_new_thread_lifts_no_stop_of_its_session_within_the_gap(seconds, served):
    world, worker = World(max_turns=1), in_thread("one")
    assert [world.turn(worker, LS).ok for _ in range(2)] == [True, False]
    world.now += seconds
    assert world.ask(in_thread("two", prompt="Try again.")).ok == served
