package accesslog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A jsonRecord has Caddy's fields, nginx's variable names, and their usual abbreviations.
type jsonRecord struct {
	Logger string `json:"logger"`

	TS          jsonScalar `json:"ts"`
	Msec        jsonScalar `json:"msec"`
	TimeISO8601 jsonScalar `json:"time_iso8601"`
	TimeLocal   jsonScalar `json:"time_local"`
	Time        jsonScalar `json:"time"`
	Timestamp   jsonScalar `json:"timestamp"`
	AtTimestamp jsonScalar `json:"@timestamp"`

	Request jsonRequest `json:"request"`
	Status  jsonScalar  `json:"status"`
	requestFields
	RequestMethod string  `json:"request_method"`
	RequestURI    string  `json:"request_uri"`
	Path          string  `json:"path"`
	Args          string  `json:"args"`
	HTTPUserAgent *string `json:"http_user_agent"`
	UserAgent     *string `json:"user_agent"`
	ForwardedFor  string  `json:"http_x_forwarded_for"`
}

// requestFields are in Caddy's request object, and at the top level for nginx.
type requestFields struct {
	ClientIP   string `json:"client_ip"`
	RemoteIP   string `json:"remote_ip"`
	RemoteAddr string `json:"remote_addr"`
	Method     string `json:"method"`
	URI        string `json:"uri"`
}

// A jsonRequest is either nginx's request line or Caddy's request object.
type jsonRequest struct {
	line  string
	caddy *struct {
		requestFields
		Headers struct {
			UserAgent    []string `json:"User-Agent"`
			ForwardedFor []string `json:"X-Forwarded-For"`
		} `json:"headers"`
	}
}

func (r *jsonRequest) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &r.caddy)
	}
	return json.Unmarshal(data, &r.line)
}

// A jsonScalar is a number or a string, because an nginx log_format may quote numbers.
type jsonScalar string

func (s *jsonScalar) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = jsonScalar(data)
	return nil
}

func (p lineParser) parseJSONLine(line []byte) (e Entry, err error) {
	var r jsonRecord
	if err := json.Unmarshal(line, &r); err != nil {
		return e, fmt.Errorf("invalid JSON: %w", err)
	}
	if r.TS != "" && r.Logger != "" && !strings.HasPrefix(r.Logger, "http.log.access") {
		return e, fmt.Errorf("the Caddy logger %.40q is not an access log", r.Logger)
	}
	if userAgent := cmp.Or(r.HTTPUserAgent, r.UserAgent); userAgent != nil {
		e.UserAgent, e.formatHasUserAgent = dashToEmpty(*userAgent), true
	}
	e.ForwardedFor = dashToEmpty(r.ForwardedFor)
	if caddy := r.Request.caddy; caddy != nil {
		r.requestFields, e.formatHasUserAgent = caddy.requestFields, true
		e.UserAgent, e.ForwardedFor = strings.Join(caddy.Headers.UserAgent, ", "), strings.Join(caddy.Headers.ForwardedFor, ", ")
	}

	if e.PeerAddr, err = parsePeerAddr(cmp.Or(r.ClientIP, r.RemoteIP, r.RemoteAddr)); err != nil {
		return e, errors.New("no IP address in remote_addr, remote_ip or client_ip")
	}
	timestamp := cmp.Or(r.TS, r.Msec, r.TimeISO8601, r.TimeLocal, r.Time, r.Timestamp, r.AtTimestamp)
	if e.UnixMicros, err = p.timestamps.getOrParse([]byte(timestamp), parseTimestamp); err != nil {
		return e, fmt.Errorf("%w: check ts, msec, time_iso8601 or time_local", err)
	}
	if e.Status, err = parseStatus(string(r.Status)); err != nil {
		return e, err
	}
	method, target := splitRequestLine(r.Request.line)
	e.Method, e.Target = cmp.Or(method, r.RequestMethod, r.Method), cmp.Or(target, r.RequestURI)
	if e.Target == "" {
		if e.Target = cmp.Or(r.URI, r.Path); e.Target != "" && dashToEmpty(r.Args) != "" {
			e.Target += "?" + r.Args
		}
	}
	return e, validateRequest(e.Method, e.Target)
}
