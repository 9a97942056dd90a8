"""Run a C darknet beside pydarknet, and compare their numbers.

header, library   the C side, which lives in a child process
child             finds the library, starts that process and talks to it
case, samples     one cfg with its weights and inputs, made ready for both sides
feeding           a network whose every layer reads the other side's tensors
forward, pictures, training, dumps    the comparisons
report            their result
"""
