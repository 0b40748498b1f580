"""aiosmtpd's mail server on loopback."""

import email
import email.policy
from dataclasses import dataclass, field

import pytest

from tests.servers._programs import free_port


@dataclass
class Mailbox:
    port: int
    messages: list = field(default_factory=list)
    """Each is an EmailMessage, with the envelope's `recipients`, and its `text` and `html`."""

    def url(self, person):
        """The apprise URL that mails this person."""
        return (
            f"mailto://127.0.0.1:{self.port}?smtp=127.0.0.1&mode=insecure"
            f"&from=loader@example.test&to={person}@example.test"
        )

    def to(self, person):
        return [one for one in self.messages if f"{person}@example.test" in one.recipients]

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        message.text = message.get_body(["plain"]).get_content()
        message.html = message.get_body(["html", "plain"]).get_content()
        self.messages.append(message)
        return "250 OK"


@pytest.fixture
def smtp_server():
    from aiosmtpd.controller import Controller

    mailbox = Mailbox(free_port())
    controller = Controller(
        mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", ready_timeout=60
    )
    controller.start()
    yield mailbox
    controller.stop()
