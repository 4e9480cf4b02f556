"""The array API over opforge's own values, with each function made of standard ops."""

from opforge_ops.array_api.backend import OpsBackend
from opforge_ops.array_api.namespace import OpsNamespace

NAMESPACE = OpsNamespace(OpsBackend())
