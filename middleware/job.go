package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/weir/weir/keyfunc"
)

// Keys holds explicit key values. They are normalized like values from a request.
type Keys map[keyfunc.Key]string

// A Job is work that is not an HTTP request, but uses a chain and its counters.
type Job struct {
	// Keys has a value for each key of the chain that is not optional.
	Keys Keys
	// Cost, if positive, replaces the cost of guards that have one.
	Cost int64
}

// Allow decides a job. If it is refused, the error is a [*Refusal]. Otherwise
// call [Permit.Done] when the work has finished.
func (c *Chain) Allow(ctx context.Context, job Job) (*Permit, error) {
	if job.Cost < 0 {
		return nil, fmt.Errorf("weir: Job.Cost must not be negative, got %d", job.Cost)
	}
	e, err := c.acquireJobEvaluation(ctx, job)
	if err != nil {
		return nil, err
	}
	permit, refusal := e.acquirePermit()
	if refusal != nil {
		return nil, refusal
	}
	return permit, nil
}

// Wait is [Chain.Allow], but retries after the delay of each refusal that has one.
// It returns the refusal immediately if the delay would exceed the deadline of ctx.
func (c *Chain) Wait(ctx context.Context, job Job) (*Permit, error) {
	for ctx.Err() == nil {
		permit, err := c.Allow(ctx, job)
		refusal, ok := errors.AsType[*Refusal](err)
		if !ok || refusal.RetryAfter == 0 {
			return permit, err
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < refusal.RetryAfter {
			return nil, err
		}
		select {
		case <-time.After(refusal.RetryAfter):
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func newEmptyRequest(ctx context.Context) *http.Request {
	return (&http.Request{URL: &url.URL{}, Header: http.Header{}, Body: http.NoBody}).WithContext(ctx)
}

func (c *Chain) acquireJobEvaluation(ctx context.Context, job Job) (*evaluation, error) {
	e := c.acquireEvaluation(nil, newEmptyRequest(ctx), nil)
	e.keys.IsJob, e.jobCost = true, job.Cost
	for k, text := range job.Keys {
		err := k.Err()
		if err == nil {
			_, err = e.keys.Set(k, text)
		}
		if err != nil {
			e.release()
			return nil, fmt.Errorf("weir: %v: %w", k, err)
		}
	}
	return e, nil
}
