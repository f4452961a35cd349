"""Live calls between machines, encrypted end to end so that a relay cannot read or replay them.

1. A call is encrypted for the destination and signed with the owner's key, so only an owner device
   can read a conversation, whichever certificate authenticated the connection.
2. It consumes a challenge that the destination issued, so it executes at most once.
3. The response is encrypted with a key contained in the call.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable

from google.protobuf.message import DecodeError

from rota.errors import LimitError, RotaError, UnavailableError
from rota.rpc.live_errors import build_error_reply
from rota.scala import is_signed_by
from rota.v1.live_pb2 import LiveCall, LiveReply
from rota.v1.mesh_pb2 import CallBody, CallResponse, SignedCall
from rota_sync.crypto.frame_cipher import FrameCipher
from rota_sync.crypto.hpke import encrypt_for_recipient
from rota_sync.fleet.state import FleetMachine
from rota_sync.identity import MachineIdentity

# Exceeds 50 conversation turns of the maximum length.
MAX_RESPONSE_BYTES = 16 * 1024 * 1024
# The largest call contains one message for an agent.
MAX_CALL_BYTES = 1024 * 1024
# A challenge is consumed within one round trip, so more unused ones indicate replayed requests.
MAX_CHALLENGES = 1_024
CHALLENGE_TIMEOUT_S = 10.0

_PURPOSE = "live call"

# Sends a ciphertext to a machine id and returns the encrypted response, or b"" on failure.
CallTransport = Callable[[str, bytes], Awaitable[bytes]]


async def call_remote(
    identity: MachineIdentity, send_call: CallTransport, machine: FleetMachine, call: LiveCall
) -> LiveReply:
    """Execute `call` on the runner of `machine`. Raises UnavailableError if it is unreachable."""
    owner_signer = identity.require_owner().signer
    unreachable_error = UnavailableError(
        f"{machine.name} is unreachable. Check that it is running, with `rota machine list`."
    )
    if call.ByteSize() > MAX_CALL_BYTES:
        raise LimitError(
            f"The request to {machine.name} is too long: {call.ByteSize():,} bytes, and the limit "
            f"is {MAX_CALL_BYTES:,}. Shorten the text."
        )
    if not machine.hpke_public_key:
        raise unreachable_error

    async def exchange_message(challenge: bytes = b"", request: bytes = b"") -> CallResponse:
        response_key = os.urandom(32).hex()
        body = CallBody(
            response_key=response_key, challenge=challenge, request=request
        ).SerializeToString()
        signature = owner_signer.sign_text(_build_signed_message(machine.id, body))
        signed_call = SignedCall(body=body, public_key=owner_signer.pub, signature=signature)
        ciphertext = encrypt_for_recipient(
            machine.hpke_public_key, signed_call.SerializeToString(), _PURPOSE
        )
        if not (
            response := FrameCipher(response_key).decrypt(await send_call(machine.id, ciphertext))
        ):
            raise unreachable_error
        return CallResponse.FromString(response)

    try:
        challenge_response = await asyncio.wait_for(exchange_message(), CHALLENGE_TIMEOUT_S)
        return LiveReply.FromString(
            (await exchange_message(challenge_response.challenge, call.SerializeToString())).reply
        )
    except (TimeoutError, DecodeError):
        raise unreachable_error from None


class SealedCallHandler:
    """Verifies sealed calls addressed to this machine and executes them with `call_runner`."""

    def __init__(
        self, identity: MachineIdentity, call_runner: Callable[[LiveCall], Awaitable[LiveReply]]
    ) -> None:
        self._identity = identity
        self._call_runner = call_runner
        self._challenges: dict[bytes, None] = {}

    async def handle_call(self, ciphertext: bytes) -> bytes:
        """Return the encrypted response, or b"" if the signature or the challenge is invalid."""
        body = self._decrypt_and_verify(ciphertext)
        if body is None:
            return b""
        if not body.challenge:
            response = CallResponse(challenge=self._issue_challenge())
        elif body.challenge in self._challenges:
            del self._challenges[body.challenge]
            response = CallResponse(
                challenge=body.challenge, reply=await self._execute_request(body.request)
            )
        else:
            return b""
        return FrameCipher(body.response_key).encrypt(response.SerializeToString())

    def _decrypt_and_verify(self, ciphertext: bytes) -> CallBody | None:
        try:
            signed_call = SignedCall.FromString(
                self._identity.hpke_key.decrypt(ciphertext, _PURPOSE) or b""
            )
        except DecodeError:
            return None
        signed_message = _build_signed_message(self._identity.machine_id, signed_call.body)
        owner_address = self._identity.membership.owner_address
        if not is_signed_by(
            owner_address, signed_message, pub=signed_call.public_key, sig=signed_call.signature
        ):
            return None
        return CallBody.FromString(signed_call.body)

    def _issue_challenge(self) -> bytes:
        if len(self._challenges) >= MAX_CHALLENGES:
            del self._challenges[next(iter(self._challenges))]
        challenge = os.urandom(16)
        self._challenges[challenge] = None
        return challenge

    async def _execute_request(self, request: bytes) -> bytes:
        try:
            reply = await self._call_runner(LiveCall.FromString(request))
        except RotaError as error:
            reply = build_error_reply(error)
        if reply.ByteSize() > MAX_RESPONSE_BYTES:
            message = (
                f"The response is too long for the mesh: {reply.ByteSize():,} bytes, and the limit "
                f"is {MAX_RESPONSE_BYTES:,}. Request fewer items."
            )
            reply = build_error_reply(LimitError(message))
        return reply.SerializeToString()


def _build_signed_message(machine_id: str, body: bytes) -> bytes:
    return f"rota-call-v1|{machine_id}|".encode() + body
