"""pyftpdlib on loopback, plain or with TLS."""

import logging
import os
import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.servers._files import PASSWORD, USER, FileServer


@contextmanager
def _serve(root, certificate, without_commands):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.filesystems import AbstractedFS
    from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    server = FileServer(root)
    base = TLS_FTPHandler if certificate else FTPHandler

    class Folders(AbstractedFS):
        def chdir(self, path):
            # pyftpdlib would change the working folder of the whole test process.
            os.listdir(path)
            self.cwd = self.fs2ftp(path)

    class Handler(base):
        abstracted_fs = Folders
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0
        certfile = certificate and certificate.key_and_chain
        tls_control_required = tls_data_required = True
        ssl_context = None

        def ftp_RETR(self, file):
            server.downloads.append(self.fs.fs2ftp(file))
            server.on_download()
            return super().ftp_RETR(file)

        def ftp_CWD(self, path):
            # As above: pyftpdlib's own handler goes back to the folder that it started in.
            try:
                self.fs.chdir(path)
                self.respond("250 OK.")
            except OSError as error:
                self.respond(f"550 {error.strerror}.")

    Handler.proto_cmds = {k: v for k, v in base.proto_cmds.items() if k not in without_commands}
    Handler.authorizer.add_user(USER, PASSWORD, str(root), perm="elradfmwMT")
    logging.getLogger("pyftpdlib").setLevel(logging.ERROR)
    server.authorizer = Handler.authorizer
    listener = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    server.url = f"{'ftps' if certificate else 'ftp'}://{USER}@127.0.0.1:{listener.address[1]}"
    stop = threading.Event()

    def run():
        while not stop.is_set():
            listener.ioloop.loop(0.01, blocking=False)
        listener.close_all()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def start_ftp_server(tmp_path_factory):
    """Start a server, with TLS if given the `certificate` fixture."""

    def start(certificate=None, without_commands=()):
        root = tmp_path_factory.mktemp("ftp")
        return servers.enter_context(_serve(root, certificate, without_commands))

    with ExitStack() as servers:
        yield start


@pytest.fixture
def ftp_server(start_ftp_server):
    return start_ftp_server()
