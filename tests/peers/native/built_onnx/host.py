"""Runs pickled jobs in ONNX Runtime, in a process that cannot import opforge."""

import pickle
import sys

import onnxruntime

sessions = []  # which keep their libraries loaded


def outcome(libraries, model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        for library in libraries:
            options.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(model, options)
        sessions.append(session)
        if feeds is None:
            return [output.shape for output in session.get_outputs()]
        return session.run(None, feeds)
    except Exception as error:
        return str(error)


if __name__ == "__main__":
    sys.modules["opforge"] = None
    pickle.dump([outcome(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
