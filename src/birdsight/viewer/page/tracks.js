// The tracks that report.py wrote, and who is where at any time.

async function unpacked(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  const values = new Int32Array(count);
  for (let i = 0, value = 0; i < count; i++) {
    const step = planes[i] | (planes[count + i] << 8) | (planes[2 * count + i] << 16) | (planes[3 * count + i] << 24);
    values[i] = value = (value + ((step >>> 1) ^ -(step & 1))) | 0;
  }
  return values;
}

class Tracks {
  static async from({ columns, ...about }, { ids, staff }) {
    const entries = Object.entries(columns).map(async ([name, text]) => [name, await unpacked(text)]);
    return new Tracks({ ...about, ids, staff: new Set(staff) }, Object.fromEntries(await Promise.all(entries)));
  }

  constructor(about, columns) {
    Object.assign(this, about, { columns });
    this.pieces = Array.from(columns.first, (first, index) => {
      const last = (columns.first[index + 1] ?? columns.time.length) - 1;
      const [from_s, to_s] = [this.time(first) - this.margin_s, this.time(last) + this.margin_s];
      return { person: columns.person[index], first, last, from_s, to_s };
    });
  }

  // Figures leave out the staff.
  get counted() {
    return this.pieces.filter(({ person }) => !this.staff.has(this.ids[person]));
  }

  name(person) {
    return this.ids[person];
  }

  time(row) {
    return this.start_s + this.columns.time[row] * this.units.time_s;
  }

  place(row) {
    const [x, y] = this.origin_m;
    return [x + this.columns.x[row] * this.units.place_m, y + this.columns.y[row] * this.units.place_m];
  }

  // The piece's last row at or before that time, or else its first.
  rowAt({ first, last }, time_s) {
    return lastBy(first, last, (row) => this.time(row) <= time_s);
  }

  at(time_s) {
    const present = this.pieces.filter((piece) => piece.from_s <= time_s && time_s <= piece.to_s);
    return present.map((piece) => {
      const row = this.rowAt(piece, time_s);
      const next = Math.min(row + 1, piece.last);
      const share = clamp((time_s - this.time(row)) / (this.time(next) - this.time(row) || 1), 0, 1);
      const [early, late] = [this.place(row), this.place(next)];
      const speed = this.columns.speed[share < 0.5 ? row : next];
      return {
        piece,
        row,
        person: piece.person,
        id: this.ids[piece.person],
        isStaff: this.staff.has(this.ids[piece.person]),
        place: between(early, late, share),
        heading_deg: this.heading(row, next, share),
        speed_m_s: speed < 0 ? null : speed * this.units.speed_m_s,
      };
    });
  }

  // Of somebody whom `at` gave.
  path({ piece }, from_s, to_s) {
    return this.places(this.rowAt(piece, from_s), this.rowAt(piece, to_s));
  }

  wholePath(person) {
    return this.pieces.filter((piece) => piece.person === person).map(({ first, last }) => this.places(first, last));
  }

  places(first, last, stride = 1) {
    return Array.from({ length: (last - first) / stride + 1 }, (_, index) => this.place(first + stride * index));
  }

  heading(row, next, share) {
    const [early, late] = [row, next].map((index) => this.columns.heading[index] * this.units.heading_deg);
    if (early >= 0 && late >= 0) return early + share * (((late - early + 540) % 360) - 180);
    const nearest = share < 0.5 ? early : late;
    return nearest < 0 ? null : nearest;
  }

  // The mean number of people in each of so many equal stretches.
  crowd(stretches, { start_s, end_s }) {
    const counts = new Array(stretches).fill(0);
    const position = (time_s) => clamp((time_s - start_s) / (end_s - start_s || 1), 0, 1) * stretches;
    for (const piece of this.pieces) {
      const [from, to] = [position(piece.from_s), position(piece.to_s)];
      for (let i = Math.floor(from); i < to; i++) counts[i] += Math.min(i + 1, to) - Math.max(i, from);
    }
    return counts;
  }
}
