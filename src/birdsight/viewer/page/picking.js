// Which person or camera the user has picked.

const PICK_PX = 22;

class Picker {
  constructor(map, onChange) {
    Object.assign(this, { map, onChange, picked: {}, people: [], time_s: 0 });
  }

  pick(picked) {
    this.picked = picked;
    this.onChange();
  }

  camera(camera) {
    this.pick(camera === this.picked.camera ? {} : { camera });
    if (camera.stays.length) this.map.viewport.reveal(poseAt(camera, this.time_s).stay.place_m);
  }

  click(place) {
    const cameras = this.map.cameras.filter((camera) => camera.stays.length);
    const choices = [
      ...this.people.map((each) => [{ person: each.person }, each.place]),
      ...cameras.map((camera) => [{ camera }, poseAt(camera, this.time_s).stay.place_m]),
    ];
    let [nearest, least_m] = [{}, PICK_PX / this.map.viewport.px_per_m];
    for (const [choice, at] of choices) if (apart(at, place) < least_m) [nearest, least_m] = [choice, apart(at, place)];
    this.pick(nearest);
  }

  nextPerson() {
    const next = this.people.find(({ person }) => person > (this.picked.person ?? -1)) ?? this.people[0];
    this.pick({ person: next?.person });
    if (next) this.map.viewport.reveal(next.place);
  }

  show(time_s, people) {
    Object.assign(this, { time_s, people });
    const { person } = this.picked;
    const found = people.find((each) => each.person === person);
    setText("picked", person === undefined ? "" : `Person ${this.map.tracks.name(person)} · ${found ? motionText(found) : "not here now"}`);
  }
}

function motionText({ place, heading_deg, speed_m_s, isStaff }) {
  return [
    isStaff && "staff",
    `(${place.map((value) => fixed(value, 2)).join(", ")}) m`,
    heading_deg !== null && `facing ${fixed(((heading_deg + 540) % 360) - 180, 0)}°`,
    speed_m_s !== null && `${fixed(speed_m_s, 1)} m/s`,
  ].filter(Boolean).join(" · ");
}
