"""The flow machine: a snapshot and one input give the next snapshot, and what to start and stop.

It is pure, so replaying the journaled inputs over any earlier snapshot gives the same one again.
Each module uses only those below it:

    reducer         takes an input, and runs the steps that are ready
    steps           what each kind of step does
    transitions     how a step finishes or fails, and what that means for its parents
    speculation     work begun on an agent's fields before its output is accepted
    fan_out         the branches of one step
    signals         what a change sets off
    stopping        ending a step's work, and cancelling branches
    waiting, writes items that give up their slot; what an `on_error` may have to undo
    machine         the state that all of them work on
"""
