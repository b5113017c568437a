import asyncio
import socket

from gpud.server.connections import accept


async def test_a_connection_that_comes_just_as_the_daemon_stops_is_left_for_the_next():
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, fault: faults.append(fault))
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind("")
        listener.listen()
        accepting = asyncio.create_task(accept(listener, asyncio.Protocol, lambda _: False))
        await asyncio.sleep(0)
        client.connect(listener.getsockname())
        # The loop now sees the connection, and runs this callback before it handles that.
        asyncio.get_running_loop().call_soon(accepting.cancel)
        await asyncio.wait([accepting])
        assert faults == []
        listener.accept()[0].close()
