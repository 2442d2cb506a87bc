"""Writes the models of this folder with TensorFlow 2.19, and prints the values that models_test.cc expects.

usage: write_models.py
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent


class Rules(tf.Module):
    """Custom gradients that read an argument, a result and a variable, one of them in a loop."""

    def __init__(self):
        self.gain = tf.Variable([0.5, -1.5], dtype=tf.float64, name="gain")
        self.leak = tf.Variable(0.25, dtype=tf.float64, name="leak", trainable=False)
        self.calls = tf.Variable(3, name="calls")
        self.schedule = {"a.b/c": tf.Variable(-2.0, dtype=tf.float64, name="reversal", trainable=False)}

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float64, name="x")])
    def solve(self, x):
        @tf.custom_gradient
        def exp(x):
            y = tf.stop_gradient(tf.exp(x))
            return y, lambda dy: dy * y

        @tf.custom_gradient
        def rounded(x, unit):
            return tf.round(x / unit) * unit, lambda dy: (dy * self.leak * tf.cos(x), None)

        state = rounded(x, tf.constant([0.5, 0.5], tf.float64))
        for _ in tf.range(2):
            state = exp(self.gain * state)
        return {"y": tf.reduce_sum(state) + self.leak, "x": x + 1}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float64, name="x")])
    def reverse(self, x):
        @tf.custom_gradient
        def reversed_gradient(x):
            return tf.identity(x), lambda dy: dy * self.schedule["a.b/c"]

        x = reversed_gradient(x)
        self.schedule["a.b/c"].assign_add(1.0)
        for _ in tf.range(3):
            x = reversed_gradient(x) * 2
        return {"y": x}

    @tf.function(input_signature=[])
    def count(self):
        return {"count": self.calls.assign_add(1)}


def write_rules():
    rules = Rules()
    signatures = {"solve": rules.solve, "count": rules.count, "reverse": rules.reverse}
    tf.saved_model.save(rules, str(HERE / "rules"), signatures=signatures)


def write_keras():
    keras.utils.set_random_seed(1)
    series = keras.Input((None, 1), name="series")
    hidden = keras.layers.LSTM(2, dropout=0.5, name="lstm")(series)
    model = keras.Model(series, keras.layers.Dense(1, activation="swish", name="head")(hidden), name="net")
    model.export(str(HERE / "keras"), verbose=False)
    x = tf.constant(np.array([1, -2, 3], np.float32).reshape(1, 3, 1))
    with tf.GradientTape() as tape:
        y = model(x)
    print("keras", y.numpy().ravel(), tape.gradient(y, model.get_layer("head").kernel).numpy().ravel())


def write_training_graph():
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float64, [], name="x")
        w = v1.get_variable("cell/w", initializer=np.float64(2), use_resource=False)
        power = v1.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * w), (0, x))[1]
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.identity(power, name="loss"), name="train")
        v1.assign_add(w, 1, name="grow")
        session.run(v1.global_variables_initializer())
        session.run(w.assign(3))
        v1.train.Saver().save(session, str(HERE / "training" / "model.ckpt"), write_state=False)


write_rules()
write_keras()
write_training_graph()
for unread in [*HERE.glob("*/fingerprint.pb")]:
    unread.unlink()
