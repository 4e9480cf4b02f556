import pickle

import opforge as of


def test_an_error_that_is_made_anew_from_its_args_still_names_the_op():
    error = of.ValidationError("too long").blame("My")
    assert str(type(error)(*error.args)) == str(pickle.loads(pickle.dumps(error))) == "My: too long"


def test_a_message_that_is_extended_names_the_op_once():
    error = of.ValidationError("too long").blame("My")
    error.args = (f"in a worker: {error.args[0]}",)
    assert str(error) == "in a worker: My: too long"
