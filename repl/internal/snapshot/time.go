package snapshot

import "time"

// encodeTime adds the zone to what MarshalBinary keeps, which is only the offset.
func encodeTime(t time.Time) *node {
	data, err := t.MarshalBinary()
	if err != nil {
		fail("%w", err)
	}
	n := &node{Bytes: data}
	if location := t.Location(); location != time.UTC && location != time.Local {
		n.Text, _ = t.Zone()
		if start, end := t.ZoneBounds(); !start.IsZero() || !end.IsZero() {
			n.Zone = location.String()
		}
	}
	return n
}

// decodeTime falls back on a fixed offset where the system does not know the zone.
func (d *decoder) decodeTime(n *node) (t time.Time) {
	if err := t.UnmarshalBinary(n.Bytes); err != nil {
		fail("%w", err)
	}
	if location := d.location(n.Zone); location != nil {
		return t.In(location)
	}
	if _, offset := t.Zone(); n.Text != "" {
		return t.In(time.FixedZone(n.Text, offset))
	}
	return t
}

// location reads each zone's file once. It returns nil for no zone, or an unknown one.
func (d *decoder) location(zone string) *time.Location {
	location, tried := d.zones[zone]
	if !tried && zone != "" {
		location, _ = time.LoadLocation(zone)
		d.zones[zone] = location
	}
	return location
}
