"""The bridge to Keras 3. Inside a layer, the bridge to Keras's back end takes the calls.

It is imported along with Keras, which may be asked to load a model before any op has been called.
"""

import keras

if hasattr(keras, "KerasTensor"):  # Keras 2 has none of this
    from opforge.bridges import casting
    from opforge.bridges.keras import precision, saving

    casting.POLICIES.append(precision.MixedPolicy())
    saving.make_serializable()
