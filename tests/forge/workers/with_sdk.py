import os
import signal
import time

from pulsing_kernel.worker_protocol import sdk


def load(hello):
    if hello.setup == "broken":
        raise LookupError("no such model")

    def sleep(stubborn):
        if stubborn:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        sdk.output("asleep")
        time.sleep(600)

    def crash(file):
        with open(file, "a") as log:
            log.write("ran\n")
        print("last words")
        os.kill(os.getpid(), signal.SIGSEGV)

    operations = {
        "echo": lambda body: body,
        "print": lambda body: os.write(1, body.encode()),
        "fail": lambda body: 1 / 0,
        "grow": lambda count: list(range(count)),
        "ask": lambda body: sdk.request(*body).result(),
        "sleep": sleep,
        "crash": crash,
    }
    return sdk.Offer(operations, health=lambda: "fine", about={"pid": os.getpid()})
