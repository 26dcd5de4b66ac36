"""What child processes run, in a module that a spawned one can import."""


def send_all(items, pipe):
    pipe.send(list(items))
