"""Runs each argument as a cell of a real kernel, and prints a line for each. A leading ^C interrupts it."""

import sys
import threading

from jupyter_client.manager import KernelManager

manager = KernelManager()
manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
manager.start_kernel()
client = manager.client()
client.start_channels()
try:
    client.wait_for_ready(60)
    for cell in sys.argv[1:]:
        shown = []
        if cell.startswith("^C"):
            threading.Timer(1, manager.interrupt_kernel).start()
        reply = client.execute_interactive(
            cell.removeprefix("^C"), timeout=60, output_hook=shown.append, stop_on_error=False
        )["content"]
        values = [
            each["content"]["data"]["text/plain"] for each in shown if each["msg_type"] == "execute_result"
        ]
        print(
            f"{reply['ename']}: {reply['evalue']}".splitlines()[0]
            if reply["status"] == "error"
            else "".join(values)
        )
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
