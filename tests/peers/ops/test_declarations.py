"""Each standard op is declared as TensorFlow declares it, so that graphs pass both ways."""

import base64

import pytest
from google.protobuf.json_format import MessageToDict
from tensorflow.python.framework import kernels, op_def_registry

import opforge as of
from opforge_kernels import registry

# A further op that TensorFlow lacks needs a namespace, or it would take the place of a custom op
# of its name in TensorFlow's files.
OUR_OWN = {"ThresholdRelu", *(op.name for op in registry if op.name.startswith("Onnx>"))}
NAMES = ["Const", "Placeholder", *(op.name for op in registry if op.name not in OUR_OWN)]

# What NumPy can compute with. Quantized, opaque and sub-byte types are left out.
PLAIN_TYPES = {
    *("DT_BFLOAT16", "DT_HALF", "DT_FLOAT", "DT_DOUBLE", "DT_COMPLEX64", "DT_COMPLEX128"),
    *(f"DT_{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    *("DT_BOOL", "DT_STRING"),
}
QUANTIZED_LAYOUT = base64.b64encode(b"NCHW_VECT_C").decode()

pytestmark = pytest.mark.parametrize("name", NAMES)


def declarations(name):
    theirs = MessageToDict(op_def_registry.get(name), preserving_proto_field_name=True)
    return of.get_op(name).op_def.to_dict(), of.OpDef.from_dict(theirs).to_dict()


def attrs_of(declaration):
    return {attr["name"]: attr for attr in declaration.get("attr", [])}


def without_additions(args):
    return [{key: value for key, value in arg.items() if key != "opforge"} for arg in args]


def test_inputs_outputs_and_flags(name):
    ours, theirs = declarations(name)
    for args in ("input_arg", "output_arg"):
        assert without_additions(ours.get(args, [])) == theirs.get(args, [])
    for flag in ("is_commutative", "is_aggregate", "is_stateful"):
        assert ours.get(flag) == theirs.get(flag), flag


def test_attrs_have_the_same_types_and_defaults(name):
    ours, theirs = (
        {key: (attr["type"], attr.get("default_value")) for key, attr in attrs_of(op).items()}
        for op in declarations(name)
    )
    assert ours == theirs


def test_attrs_allow_the_same_values(name):
    """We may leave out a type that TensorFlow declares only if it cannot run it either."""
    ours, theirs = map(attrs_of, declarations(name))
    for key, attr in theirs.items():
        our_values, their_values = (
            x.get("allowed_values", {}).get("list", {}) for x in (ours[key], attr)
        )
        if attr["type"] in ("type", "list(type)"):
            our_types, their_types = (
                PLAIN_TYPES & set(x.get("type", PLAIN_TYPES)) for x in (our_values, their_values)
            )
            assert our_types <= their_types, key
            assert their_types & types_with_cpu_kernels(name, key) <= our_types, key
        elif their_values:
            assert set(our_values["s"]) == set(their_values["s"]) - {QUANTIZED_LAYOUT}, key


def types_with_cpu_kernels(name, attr_name):
    found = set()
    for kernel in MessageToDict(kernels.get_registered_kernels_for_op(name)).get("kernel", []):
        if kernel["deviceType"] == "CPU":
            constraints = {
                c["name"]: c["allowedValues"]["list"] for c in kernel.get("constraint", [])
            }
            found.update(constraints.get(attr_name, {}).get("type", PLAIN_TYPES))
    return found
