"""asyncssh's SFTP server on loopback."""

import asyncio
import logging
import os
import threading

import pytest

from tests.servers._files import PASSWORD, USER, FileServer


@pytest.fixture
def sftp_server(tmp_path_factory, monkeypatch):
    """`ssh_key` is a key that it accepts. Set `stalls_at` to an offset to have reads hang there.

    `on_change` sees each write, with its offset, and each rename. What it raises is the answer.
    """
    import asyncssh

    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    logging.getLogger("asyncssh").setLevel(logging.ERROR)
    keys = tmp_path_factory.mktemp("ssh")
    server = FileServer(tmp_path_factory.mktemp("sftp"))
    server.stalls_at = None
    server.on_change = lambda kind, offset=0: None
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    server.ssh_key = str(keys / "id")
    user_key.write_private_key(server.ssh_key)
    connections = []

    class Login(asyncssh.SSHServer):
        def connection_made(self, connection):
            connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == (USER, PASSWORD)

    class Files(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel, chroot=bytes(server.root))

        def open(self, path, flags, attributes):
            if flags & asyncssh.FXF_READ:
                server.downloads.append(os.fsdecode(path))
                server.on_download()
            return super().open(path, flags, attributes)

        def write(self, file, offset, data):
            server.on_change("write", offset)
            return super().write(file, offset, data)

        def posix_rename(self, old, new):
            server.on_change("posix_rename")
            return super().posix_rename(old, new)

        async def read(self, file, offset, size):
            if server.stalls_at is not None and offset >= server.stalls_at:
                await asyncio.Event().wait()
            return super().read(file, offset, size)

    async def start():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Login,
            sftp_factory=Files,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(
                user_key.export_public_key().decode()
            ),
            config=None,
            gss_host=None,
        )

    async def stop():
        listener.close()
        for connection in connections:
            connection.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    port = listener.get_port()
    (keys / "known_hosts").write_bytes(b"[127.0.0.1]:%d %s" % (port, host_key.export_public_key()))
    server.url = f"sftp://{USER}@127.0.0.1:{port}"
    server.options["known_hosts"] = str(keys / "known_hosts")
    yield server
    asyncio.run_coroutine_threadsafe(stop(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
