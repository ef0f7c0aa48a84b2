"""Flows, and the DAGs that compile to them.

`definition.py` says what can be written. `machine/` is the scheduler, a pure reducer from a
snapshot and one input to the next snapshot. `driver.py` journals its inputs and does what it asks.

A `place` is a step's path in its definition, such as `flow.triggers[0].steps[2]`. Events carry it.
"""
