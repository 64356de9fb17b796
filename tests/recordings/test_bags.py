"""ROS 1 and 2 bags, written by rosbags. Every signal is a known function of its true time."""

import io
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from elsewise import ElsewiseError
from elsewise.recordings import read, read_like
from elsewise.recordings.opening import Opening
from elsewise.recordings.robots.logs.reading import read_logs

rosbag1 = pytest.importorskip("rosbags.rosbag1")
rosbag2 = pytest.importorskip("rosbags.rosbag2")
typesys = pytest.importorskip("rosbags.typesys")

START = 1_700_000_000
CUSTOM = {
    "lab/msg/Motor": "string name\nfloat32 speed",
    "lab/msg/Rig": "std_msgs/Header header\nuint8 IDLE=0\nlab/Motor[] motors\nfloat64[2] from",
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
}
POINT, WIDE = "geometry_msgs/msg/PointStamped", "std_msgs/msg/Float64MultiArray"


@pytest.fixture(scope="module")
def stores():
    stores = [typesys.get_typestore(typesys.Stores[own]) for own in ("ROS2_HUMBLE", "ROS1_NOETIC")]
    for store in stores:
        for name, text in CUSTOM.items():
            store.register(typesys.get_types_from_msg(text, name))
    return stores


def build(store, description, given):
    """Make a message from nested dicts, with zeros for what they leave out."""
    node, detail = description
    if node.name == "BASE":
        return given or ("" if detail[0] == "string" else 0)
    if node.name == "NAME":
        return message(store, detail, given or {})
    (inner, size), given = detail, [] if given is None else given
    if inner[0].name == "NAME" or inner[1][0] == "string":
        return [build(store, inner, own) for own in given]
    return np.array(given if len(given) else [0] * size, inner[1][0])


def message(store, name, given):
    fields = store.fielddefs[name][1]
    return store.types[name](*(build(store, own, given.get(key)) for key, own in fields))


def header(seconds, frame=""):
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": frame, "seq": nanosec // 1000}


def ticks(rate, start=0, stop=2):
    return np.arange(round(start * rate), round(stop * rate)) / rate


def points(topic, times, stamp=lambda t: START + t, received=lambda t: t):
    return [
        (received(t), topic, POINT, {"header": header(stamp(t)), "point": {"x": t * t, "y": -t}})
        for t in times
    ]


@pytest.fixture
def bag(tmp_path, stores):
    """Write (seconds, topic, type, content) rows, and return the bag's path."""

    def bag(rows, name="run.bag", storage="MCAP", compression=None):
        path, ros1 = tmp_path / name, name.endswith(".bag")
        path.parent.mkdir(exist_ok=True)
        store, connections = stores[ros1], {}
        if ros1:
            writer = rosbag1.Writer(path)
            writer.chunk_threshold = 4096
        else:
            writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
        encode = store.serialize_ros1 if ros1 else store.serialize_cdr
        with writer:
            for time, topic, kind, given in sorted(rows, key=lambda row: row[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=store)
                raw = encode(message(store, kind, given), kind)
                writer.write(connections[topic], START * 10**9 + round(time * 1e9), raw)
        return path

    return bag


def column(episodes, name):
    return episodes.values[:, [own.name for own in episodes.layout.columns].index(name)]


def robot():
    imu = [
        (
            t + 0.004 + 0.003 * np.sin(99 * t),
            "/imu",
            "sensor_msgs/msg/Imu",
            {"header": header(START + t), "angular_velocity": {"z": 3 * t}},
        )
        for t in ticks(50)
    ]
    commands = [(t, "/cmd_vel", "geometry_msgs/msg/Twist", {"linear": {"x": t}}) for t in ticks(20)]
    noise = [
        *points("/battery", ticks(2)),
        *points("/home", [0]),
        *points("/brief", ticks(20, 1, 1.6)),
        *[(t, "/clock", "rosgraph_msgs/msg/Clock", {}) for t in ticks(100)],
        *[(t, "/say", "std_msgs/msg/String", {"data": "hi"}) for t in ticks(20)],
        *[(t, "/scan", "sensor_msgs/msg/LaserScan", {"ranges": [t] * 4}) for t in ticks(10)],
        *[(t, "/grid", WIDE, {"data": [t] * 200}) for t in ticks(10)],
    ]
    return imu + commands + noise


@pytest.mark.parametrize(
    ("name", "options", "inside"),
    [
        ("run.bag", {}, None),
        ("run", {}, None),
        ("run", {"storage": "SQLITE3", "compression": "FILE"}, None),
        ("run #2", {"storage": "SQLITE3"}, None),
        ("run", {"storage": "SQLITE3"}, "*.db3"),
        ("run", {"compression": "STORAGE"}, "*.mcap"),
    ],
)
def test_a_robots_bag_reads_without_flags(bag, name, options, inside):
    path = bag(robot(), name.split()[0], **options)
    path = path.rename(path.with_name(name))
    episodes = read(next(path.glob(inside)) if inside else path)
    layout, notes = episodes.layout, " ".join(episodes.warnings)
    assert {name.split(".")[0] for name in layout.states} == {"/cmd_vel", "/imu"}
    assert (len(layout.states), len(episodes), layout.period) == (16, 1, pytest.approx(0.05))
    assert len(episodes.values) == 40 and not episodes.after_pause.any()
    speed, turn = (
        column(episodes, own) for own in ("/cmd_vel.linear.x", "/imu.angular_velocity.z")
    )
    np.testing.assert_allclose(turn, 3 * speed, atol=1e-5)
    for topic in ("battery", "home", "brief", "clock", "say", "scan", "grid"):
        assert f"'/{topic}'" in notes


def test_topics_are_chosen_by_name_and_a_model_finds_its_own(bag):
    path = bag(robot())
    episodes = read(path, topics="battery,/SCAN,c*_vel", controls="/cmd_vel", keep="/scan.ranges")
    assert (episodes.layout.period, len(episodes.layout.controls)) == (0.5, 6)
    assert {"/battery.point.x", "/scan.ranges.3"} < {*episodes.layout.states}
    for fitted in episodes, read(path):
        np.testing.assert_array_equal(read_like(fitted.layout, path).values, fitted.values)
    with pytest.raises(ElsewiseError, match="Did you mean '/imu'"):
        read(path, topics="/imo")
    with pytest.raises(ElsewiseError, match="has only the topics '/other'"):
        read_like(episodes.layout, bag(points("/other", ticks(10)), "other.bag"))


def test_what_a_flag_names_is_read_however_slow_or_minor(bag):
    opening = Opening(columns=("/battery", "/imu.orientation_covariance.4"))
    tables = read_logs(bag(robot()), opening, [])
    names = {name for table in tables for name in table.cells.columns}
    assert {"/battery.point.x", "/imu.orientation_covariance.4", "/cmd_vel.linear.x"} < names
    assert not any("velocity_covariance" in name or "/home" in name for name in names)
    assert tables[-1].units["/imu.angular_velocity.z"] == "rad/s"


@pytest.mark.parametrize(
    ("stamp", "received"),
    [
        (lambda t: 0, lambda t: t),
        (lambda t: START, lambda t: t),
        (lambda t: 500 + t, lambda t: t),
        (lambda t: START + t if t else 0, lambda t: t + 0.3),
        (lambda t: START + t, lambda t: np.ceil(t * 5 + 0.1) / 5),
    ],
    ids=["unset", "stuck", "since boot", "late", "in bursts"],
)
def test_stamps_are_used_only_where_they_are_sound(bag, stamp, received):
    rows = points("/a", ticks(20)) + points("/b", ticks(20), stamp, received)
    episodes = read(bag(rows))
    assert len(episodes.values) == 40
    np.testing.assert_allclose(episodes.values[:, 4], episodes.values[:, 1], atol=1e-5)


def test_a_slow_simulation_goes_by_its_own_clock(bag):
    rows = points("/a", ticks(20), lambda t: 7 + t, lambda t: 4 * t)
    rows += [(4 * t, "/u", "std_msgs/msg/Float64", {"data": t}) for t in ticks(20)]
    episodes = read(bag(rows), keep="/u.data")
    assert episodes.layout.period == pytest.approx(0.05)
    np.testing.assert_allclose(column(episodes, "/u.data"), -episodes.values[:, 1], atol=1e-5)


def test_joints_go_by_name_whoever_publishes_them(bag):
    random, rows = np.random.default_rng(0), []
    for t in ticks(20):
        angles = {"hip": t, "knee": -2 * t, "grip": 0.5 * t}
        for names in random.permutation(["hip", "knee"]).tolist(), ["grip"]:
            joints = {"name": names, "position": [angles[own] for own in names]}
            rows.append((t, "/joints", "sensor_msgs/msg/JointState", joints))
    episodes = read(bag(rows, "run"))
    assert len(episodes.layout.states) == 3
    for name, factor in ("hip", 1), ("knee", -2), ("grip", 0.5):
        np.testing.assert_allclose(column(episodes, f"/joints.position.{name}"), factor * ticks(20))


@pytest.mark.parametrize("name", ["run.bag", "run"])
def test_transforms_go_by_frame_pair_and_custom_types_are_read(bag, name):
    def transform(t, parent, child):
        own = {"header": header(START + t, parent), "child_frame_id": child}
        content = {"transforms": [own | {"transform": {"translation": {"x": t}}}]}
        return t + 0.01, "/tf", "tf2_msgs/msg/TFMessage", content

    rows = [transform(t, "/odom", "base") for t in ticks(20)]
    rows += [transform(t, "map", "odom") for t in ticks(2)]
    for k, t in enumerate(ticks(20)):
        motors = [{"name": "left", "speed": t}, {"name": "right", "speed": -t}][:: (-1) ** k]
        rows.append((t, "/rig", "lab/msg/Rig", {"motors": motors, "from": [t, 1]}))
    episodes = read(bag(rows, name))
    assert (len(episodes.layout.states), episodes.layout.period) == (11, pytest.approx(0.05))
    for own in "/tf.odom.base.translation.x", "/rig.motors.left.speed", "/rig.from_.0":
        np.testing.assert_allclose(column(episodes, own), ticks(20), atol=1e-5)
    assert any("'/tf.map.odom'" in note for note in episodes.warnings)


def test_an_array_past_the_limit_is_named(bag):
    rows = [(t, "/scan", "sensor_msgs/msg/LaserScan", {"ranges": [t] * 1081}) for t in ticks(5)]
    assert "'/scan', arrays of over 1,000" in read(bag(rows), topics="scan").warnings[0]


def test_a_bag_without_definitions_gives_its_standard_types(bag):
    rows = points("/a", ticks(10)) + [(t, "/rig", "lab/msg/Rig", {}) for t in ticks(10)]
    path = bag(rows, "run", "SQLITE3")
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM message_definitions")
    episodes = read(path)
    assert episodes.layout.states == ["/a.point.x", "/a.point.y", "/a.point.z"]
    assert "does not define: '/rig'" in episodes.warnings[0]


def test_split_bags_are_one_episode_and_other_runs_are_not(bag, tmp_path):
    bag(points("/a", ticks(10, 0, 1)) + points("/b", ticks(10, 0, 1)), "run_0.bag")
    bag(points("/a", ticks(10, 1, 2)), "run_1.bag")
    bag(points("/a", ticks(10, 60, 61)), "run_2.bag")
    episodes = read(tmp_path)
    assert (episodes.ids, episodes.bounds.tolist()) == (("run_0", "run_2"), [0, 20, 30])
    assert "missing from some recordings: '/b'" in episodes.warnings[0]


def picture(frame, encoding):
    if encoding == "jpeg":
        Image.fromarray(frame).save(buffer := io.BytesIO(), "JPEG")
        return "sensor_msgs/msg/CompressedImage", {"data": list(buffer.getvalue())}
    pixels = {"rgb8": frame, "bgr8": frame[..., ::-1]}.get(encoding, frame[..., 1])
    lines = np.pad(pixels.reshape(len(frame), -1), ((0, 0), (0, 5)))
    size = {"height": frame.shape[0], "width": frame.shape[1], "step": lines.shape[1]}
    return "sensor_msgs/msg/Image", size | {"encoding": encoding, "data": lines.ravel()}


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "mono8", "jpeg"])
def test_an_image_topic_is_a_camera_when_asked_for(bag, encoding):
    frames = np.full((20, 8, 12, 3), [200, 0, 30], dtype=np.uint8)
    frames[..., 1] = 10 * np.arange(20)[:, None, None]
    rows = points("/a", ticks(50))
    for t, frame in zip(ticks(10), frames, strict=True):
        kind, content = picture(frame, encoding)
        rows.append((t + 0.06, "/eye", kind, content | {"header": header(START + t)}))
    path = bag(rows, "run.bag" if encoding.endswith("8") else "run")
    assert "are images: '/eye'. `camera`" in read(path).warnings[0]
    episodes = read(path, camera="/eye")
    np.testing.assert_allclose(episodes.values[:, 1], -ticks(10))
    expected = frames[..., [1, 1, 1]] if encoding == "mono8" else frames
    footage = read_like(episodes.layout, path).footage[0]
    np.testing.assert_allclose([*footage.frames((8, 12))], expected * 1.0, atol=3)
    picked = footage.pick(np.array([7, 7, 12, 3]))
    np.testing.assert_allclose([*picked.frames((8, 12))], expected[[7, 7, 12, 3]] * 1.0, atol=3)


def test_a_depth_image_is_refused_as_a_camera(bag):
    rows = [(t, "/d", *picture(np.zeros((4, 4, 3), np.uint8), "32FC1")) for t in ticks(5)]
    with pytest.raises(ElsewiseError, match="encoded as '32FC1'"):
        read(bag(rows), camera="/d")


def test_too_much_is_refused_from_the_index(bag, monkeypatch):
    rows = [(t, f"/v{k}", WIDE, {"data": [t] * 100}) for k in range(11) for t in ticks(5)]
    path = bag(rows)
    assert len(read(path, topics="v1*").layout.states) == 200
    monkeypatch.setattr("elsewise.recordings.robots.logs.ros.Bag.streams", None)
    with pytest.raises(ElsewiseError, match=r"1,100 variables.*`topics`.*/v0 \(100 at"):
        read(path)
    monkeypatch.setattr("elsewise.recordings.robots.logs.topics.MAX_CELLS", 2000)
    with pytest.raises(ElsewiseError, match=r"2,020 cells.*`topics`"):
        read(path, topics="v1*")


@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
@pytest.mark.parametrize(
    ("name", "storage"), [("cut.bag", ""), ("cut", "MCAP"), ("cut", "SQLITE3")]
)
def test_a_cut_off_bag_is_named(bag, name, storage, kept):
    path = bag(points("/a", ticks(50)), name, storage)
    file = max(path.iterdir(), key=lambda own: own.stat().st_size) if storage else path
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(ElsewiseError, match=f"{name} is not a readable ROS bag"):
        read(path)


def test_a_missing_extra_is_named(bag, monkeypatch):
    path = bag(points("/a", ticks(5)))
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(ElsewiseError, match=r"needs rosbags.*\[robots\]"):
        read(path)
