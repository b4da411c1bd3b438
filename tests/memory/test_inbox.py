import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ade.errors import AdeError, InputError, Paused
from ade.experiment.context import serving
from ade.memory.inbox import Inbox, Unanswered
from ade.records import operating
from ade.records.operating import Receipt, Request

PATIENCE_S = 60


class Echo(Request):
    text: str = "Hello."


def echo(request):
    return Receipt(message=request.text)


def ask(inbox, request, alive=lambda: True, timeout_s=PATIENCE_S):
    return inbox.ask(request, Receipt, alive, timeout_s).message


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path)


def test_each_sender_gets_its_own_reply_and_nothing_is_left(inbox):
    texts = [f"{number} \x00 ü\n" for number in range(16)]
    with serving(inbox, Echo, echo, pytest.fail), ThreadPoolExecutor(8) as senders:
        assert list(senders.map(lambda text: ask(inbox, Echo(text=text)), texts)) == texts
    assert not list(inbox.folder.iterdir())


def test_a_slow_request_holds_up_no_other(inbox):
    released = threading.Event()

    def handle(request):
        assert request.text != "slow" or released.wait(PATIENCE_S)
        return echo(request)

    with serving(inbox, Echo, handle, pytest.fail):
        inbox.send(slow := Echo(text="slow"))
        assert ask(inbox, Echo(text="quick")) == "quick"
        released.set()
        assert inbox.wait(slow, Receipt, lambda: True, PATIENCE_S).message == "slow"


@pytest.mark.parametrize("kind", [AdeError, InputError])
def test_a_refusal_reaches_the_sender_with_its_exit_code(inbox, kind):
    def refuse(_):
        raise kind("Not that.")

    with serving(inbox, Echo, refuse, pytest.fail), pytest.raises(AdeError, match="Not that") as raised:
        ask(inbox, Echo())
    assert raised.value.exit_code == kind.exit_code


def test_a_request_that_a_pause_cut_short_waits_for_the_next_owner(inbox):
    stopped = threading.Event()

    def pause(_):
        raise Paused("No credit.")

    inbox.send(request := Echo())
    with serving(inbox, Echo, pause, lambda _: stopped.set()):
        assert stopped.wait(PATIENCE_S)
    with serving(inbox, Echo, echo, pytest.fail):
        assert inbox.wait(request, Receipt, lambda: True, PATIENCE_S).message == request.text


@pytest.mark.parametrize("limits", [{"alive": lambda: False}, {"timeout_s": 0.05}])
def test_a_sender_that_gives_up_takes_its_request_back(inbox, limits):
    with serving(inbox, operating.Order, echo, pytest.fail), pytest.raises(Unanswered):
        ask(inbox, Echo(), **limits)
    assert inbox.waiting() == []


def test_a_request_that_cannot_be_read_is_refused_and_harms_nothing(inbox):
    class Order(Request):
        action: str = "explode"

    with serving(inbox, operating.Order, echo, pytest.fail), pytest.raises(InputError, match="is no Order"):
        ask(inbox, Order())
