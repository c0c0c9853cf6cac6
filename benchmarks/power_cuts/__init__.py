"""Simulated power cuts: record real runs, rebuild what the disk could hold at each moment, and check every such state.

    scenarios      the work that is recorded
    session        what a scenario's steps do, and what they promise when a call returns
    promises       those promises, as notes in the trace
    recorder       runs a scenario under strace, and can fail one of its system calls
    trace          parses strace's output
    disk           turns the calls into changes to files and folders, each with the moment when it became durable
    crash_states   chooses which unsynced changes survive, and builds the resulting folder
    checks         what must be true of such a folder
    trials         the three experiments: power cuts, failed calls, and syncs taken out

It needs Linux and strace. `python -m benchmarks.power_cuts --help` shows how to run it.
"""
