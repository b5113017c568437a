"""A notebook's kernel gets its cards here, at once or after a wait in the queue.

Jupyter ends a kernel's process at each restart, so another process, the keeper, has the job. Start
at `start.py`, which Jupyter runs. `keeper.py` waits for the cards, and `cardless.py` is the kernel
in the meantime. `await_kernel.py` is the job's program until a kernel takes the cards.
"""
