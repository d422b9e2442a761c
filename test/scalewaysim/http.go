package scalewaysim

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"time"
)

// reply is a status and a JSON body. With no status the connection is cut.
type reply struct {
	status int
	body   object
}

func (s *Sim) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metadata/{id}/conf", s.handler("metadata", s.metadata))
	mux.Handle("GET /block/v1/zones/{zone}/volumes", s.handler("list_volumes", s.listVolumes))
	mux.Handle("GET /block/v1/zones/{zone}/volumes/{id}", s.handler("get_volume", s.getVolume))
	mux.Handle("GET /instance/v1/zones/{zone}/servers/{id}", s.handler("get_server", s.getServer))
	mux.Handle("POST /instance/v1/zones/{zone}/servers/{id}/attach-volume", s.handler("attach_volume", s.attachVolume))
	mux.Handle("GET /ipam/v1/regions/{region}/ips", s.handler("list_ips", s.listIPs))
	mux.Handle("/", s.handler("unknown", func(*http.Request, []byte) reply { return reply{status: http.StatusNotFound} }))
	return mux
}

// ServeHTTP answers for the API and for every server's metadata service.
func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

func (s *Sim) handler(operation string, answer func(*http.Request, []byte) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
		if err != nil || !s.arrive(operation, r) {
			panic(http.ErrAbortHandler)
		}
		s.mu.Lock()
		out, failed := s.failure(operation, r)
		if !failed {
			out = answer(r, body)
		}
		s.mu.Unlock()
		switch {
		case out.status == 0:
			panic(http.ErrAbortHandler)
		case out.status == http.StatusTooManyRequests:
			w.Header().Set("X-Envoy-Ratelimited", "true")
		case out.body != nil:
			w.Header().Set("Content-Type", "application/json")
		}
		w.WriteHeader(out.status)
		if out.body != nil {
			_ = json.NewEncoder(w).Encode(out.body) // The client may have gone.
		}
	}
}

// arrive counts and delays a request. It is false if the client gave up.
func (s *Sim) arrive(operation string, r *http.Request) bool {
	s.mu.Lock()
	s.calls[operation]++
	hang, delay := s.knobs.Hang, time.Duration(s.random.Int64N(int64(s.knobs.Latency)+1))
	s.mu.Unlock()
	var arrived <-chan time.Time
	if !hang {
		arrived = time.After(delay)
	}
	select {
	case <-arrived:
		return true
	case <-r.Context().Done():
	case <-s.closed:
	}
	return false
}

func (s *Sim) failure(operation string, r *http.Request) (reply, bool) {
	k := s.knobs
	switch {
	case operation == "metadata":
		return reply{status: k.MetadataOutage}, k.MetadataOutage != 0
	case k.Outage != 0 && (k.OutageZone == "" || k.OutageZone == r.PathValue("zone")):
		return errorReply(k.Outage, "volume", ""), true
	case s.random.Float64() < k.Throttle:
		return reply{status: http.StatusTooManyRequests}, true
	case r.Header.Get("X-Auth-Token") != SecretKey:
		return errorReply(http.StatusUnauthorized, "", ""), true
	}
	return reply{}, false
}

// RoundTrip answers a request with no network, whatever its host. That suits
// tests under testing/synctest.
func (s *Sim) RoundTrip(r *http.Request) (response *http.Response, err error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer r.Body.Close()
	defer func() {
		if cause := recover(); cause != nil {
			if cut, _ := cause.(error); !errors.Is(cut, http.ErrAbortHandler) {
				panic(cause)
			}
			if err = r.Context().Err(); err == nil {
				err = io.ErrUnexpectedEOF
			}
		}
	}()
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w.Result(), nil
}
