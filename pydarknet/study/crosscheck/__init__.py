"""Run a C darknet beside pydarknet, and compare their numbers.

header, library   the C side, which lives in a child process
builds, child     find the library, start that process and talk to it
case, samples     one cfg with its weights and inputs, made ready for both sides
feeding           a network whose every layer reads the other side's tensors
inference         compares detection, through `forward` and `pictures`
training          compares training, through `trainer` and `given_inputs`
dumps             compares with a file of outputs
report, run       the result, and the whole command
"""
