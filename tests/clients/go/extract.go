package main

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"shortlist"
	"shortlist/shortlistv1"
)

// extraction is the part of a case that extracting.py describes.
type extraction struct {
	Document, Ending           string
	PieceTokens, OverlapTokens *int32
	// Bytes is a document that need not be UTF-8, in place of Document.
	Bytes []byte
}

func (e extraction) extract(
	ctx context.Context,
	cancel func(),
	client *shortlist.Client,
	request *shortlistv1.GenerateRequest,
	options []shortlist.CallOption,
) (outcome, error) {
	if e.Ending == "throw" {
		ctx = context.WithoutCancel(ctx) // Or the end of the case would cancel the call anyway.
	}
	progress := [][]int{}
	report := shortlist.WithProgress(func(done, pieces int) error {
		progress = append(progress, []int{done, pieces})
		if done > 0 && e.Ending == "throw" {
			return errCrash
		}
		if done > 0 && e.Ending == "cancel" {
			cancel()
		}
		return nil
	})
	sent := &shortlistv1.ExtractRequest{
		Document: e.Document + string(e.Bytes), PieceTokens: e.PieceTokens, OverlapTokens: e.OverlapTokens,
	}
	if proto.Size(request) > 0 { // A task needs no request beside it.
		sent.Request = request
	}
	response, err := client.Extract(ctx, sent, append(options, report)...)
	if errors.Is(err, errCrash) {
		return outcome{"crash": err.Error()}, nil
	}
	if errors.Is(err, context.Canceled) {
		return outcome{"code": failure(err)["code"]}, nil
	}
	if err != nil {
		return nil, err
	}
	answers, err := shortlist.Top[any](response)
	check(err)

	locate := shortlist.Locator(e.Document)
	slice := func(span *shortlistv1.Span) string {
		start, end := locate(span)
		return e.Document[start:end]
	}
	slices, shares, pieces := map[string][]string{}, map[string]map[int32]float64{}, []string{}
	for _, field := range response.Best.Fields {
		for _, span := range field.Spans {
			slices[field.Path] = append(slices[field.Path], slice(span))
		}
		shares[field.Path] = map[int32]float64{}
		for _, reading := range field.Readings {
			shares[field.Path][reading.Piece] = reading.Share
		}
	}
	for _, piece := range response.Pieces {
		pieces = append(pieces, slice(piece.Span))
	}
	return outcome{
		"value": answers[0].Value, "slices": slices, "pieces": pieces, "shares": shares,
		"progress": progress, "warnings": append([]string{}, answers[0].Warnings...),
	}, nil
}
