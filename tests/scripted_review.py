"""A review of a study that needs no model, and records what it was given."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

from live_server import in_thread
from toys import CLASSES

from arfnet_zoo.data.files import find_images
from arfnet_zoo.inference.predicting import Prediction
from arfnet_zoo.report import Subject, advise
from arfnet_zoo.review.app import create_app
from arfnet_zoo.review.ledger import Ledger
from arfnet_zoo.review.loop import Result, Review

TOKEN = "the-token"


class ScriptedStudy:
    """Teaches in the folder's order, and audits from its end."""

    def __init__(self, folder, names):
        self.names, self.paths = names, find_images(folder.resolve())
        self.learned, self.tested = [], []

    def suggest(self, answers, count, passed_over=()):
        top = [(name, 0.1) for name in self.names[::-1][:5]]
        left = [path for path in self.paths if path not in answers and path not in passed_over]
        return [Prediction(path, *top[0], top) for path in left[:count]]

    def adapted(self, answers):
        self.learned.append(dict(answers))
        return "adapted"

    def audit(self, adapted, answers, count):
        left = [path for path in self.paths[::-1] if path not in answers]
        return [SimpleNamespace(path=path) for path in left[:count]]

    def finish(self, adapted, answers):
        self.tested.append(answers)
        return Result("unclear", "Too few.", advise("unclear", Subject()), ["Saved in out"])


def start(folder, output, questions=None, audit=None, names=tuple(CLASSES)):
    study, ledger = ScriptedStudy(folder, list(names)), Ledger(output, list(names), folder)
    ledger.resize(questions, audit)
    return Review(study, ledger, lambda *arguments: study.finish(*arguments))


@contextmanager
def served(review, port=0, token=TOKEN):
    """The review's routes, with its slow steps done as they fall due."""
    stop, delivered = threading.Event(), threading.Event()

    def work():
        while not stop.is_set():
            review.work(0.02)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        with in_thread(create_app(review, token, delivered), port) as server:
            server.link, server.delivered = f"{server.url}/#{token}", delivered
            server.client.headers["Authorization"] = f"Bearer {token}"
            yield server
    finally:
        stop.set()
        worker.join()
